# Of those who cancel one delayed message, exactly one succeeds.

setup
{
    CREATE TABLE reminder AS
    SELECT outbox.publish('reminder', '1', 'cancel spec', deliver_at => now() + '1 h') AS id;
}
teardown { DROP TABLE reminder; }

session a
setup { BEGIN; }
step a_cancel { SELECT outbox.cancel(id) FROM reminder; }
step a_erase { SELECT FROM outbox.erase('cancel spec'); }
step a_commit { COMMIT; }
step a_rollback { ROLLBACK; }

session b
step b_cancel { SELECT outbox.cancel(id) FROM reminder; }

permutation a_cancel b_cancel a_commit
permutation a_cancel b_cancel a_rollback

# Erasure makes a new version of the message, which the cancel must follow.
permutation a_erase b_cancel a_commit b_cancel
