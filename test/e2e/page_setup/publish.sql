CREATE TABLE orders (id int PRIMARY KEY, total numeric);
CREATE ROLE app;
