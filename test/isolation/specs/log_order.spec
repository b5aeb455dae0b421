# Positions follow the order of commits, wherever publish was called.

setup
{
    CREATE TABLE account AS SELECT 0 AS balance;
    CREATE TABLE origin AS SELECT outbox._head() AS seq;
    CREATE VIEW log AS
    SELECT m.seq - origin.seq AS seq, topic FROM origin, outbox.read(origin.seq) m;
}
teardown { DROP TABLE account, origin CASCADE; }

session a
setup { BEGIN; }
step a_update { UPDATE account SET balance = balance + 1; }
step a_publish { SELECT count(outbox.publish('a', '1')) FROM generate_series(1, 2); }
step a_commit { COMMIT; }
step a_rollback { ROLLBACK; }

session b
setup { BEGIN; }
step b_publish { SELECT count(outbox.publish('b', '1')); }
step b_update { UPDATE account SET balance = balance + 1; }
step b_commit { COMMIT; }

session reader
step snapshot { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM account; }
step read { SELECT * FROM log; }
step done { COMMIT; }

# b publishes first, but waits for a's row.
permutation a_update b_publish b_update a_publish a_commit b_commit read

# An open transaction holds no position, and one that rolls back leaves no hole.
permutation a_publish b_publish b_commit read a_commit read
permutation a_publish a_rollback b_publish b_commit read

# A reader goes by its snapshot.
permutation a_publish b_publish a_commit snapshot b_commit read done read
