CREATE TABLE orders (id int PRIMARY KEY, status text, card_number text);
INSERT INTO orders VALUES (7, 'new', '4242');
