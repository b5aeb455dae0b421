CREATE ROLE watcher;
