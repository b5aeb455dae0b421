// Command tasks publishes, consumes and takes part in a saga. It connects to DATABASE_URL.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
)

const longPoll = 10 * time.Second

type task struct {
	ID    int64  `json:"id"`
	Title string `json:"title"`
	Hours int    `json:"hours"`
}

// create commits a task, its event and its saga together, and prints how the saga ends.
func create(ctx context.Context, conn *pgx.Conn, t task) error {
	var saga, status string
	err := pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
		const insert = "INSERT INTO task (title, hours) VALUES ($1, $2) RETURNING id"
		if err := tx.QueryRow(ctx, insert, t.Title, t.Hours).Scan(&t.ID); err != nil {
			return err
		}
		data, err := json.Marshal(t)
		if err != nil {
			return err
		}
		const publish = "SELECT outbox.publish('task.created', $1, key => $2)"
		if _, err := tx.Exec(ctx, publish, string(data), fmt.Sprint(t.ID)); err != nil {
			return err
		}
		return tx.QueryRow(ctx, "SELECT saga.start('plan_task', $1)", string(data)).Scan(&saga)
	})
	if err != nil {
		return err
	}
	if err := conn.QueryRow(ctx, "SELECT saga.wait($1)", saga).Scan(&status); err != nil {
		return err
	}
	fmt.Println(status)
	return nil
}

// consume notes a batch of events, in the transaction that acknowledges them.
func consume(ctx context.Context, tx pgx.Tx) error {
	type event struct {
		ID      string
		Payload task
	}
	rows, _ := tx.Query(ctx, "SELECT id, payload FROM outbox.poll('activity', wait => $1)", longPoll)
	events, err := pgx.CollectRows(rows, pgx.RowToStructByName[event])
	if err != nil {
		return err
	}
	ids := make([]string, len(events))
	for i, e := range events {
		// After outbox.replay(), inbox.once() is false.
		const insert = "INSERT INTO activity SELECT $1, $2 WHERE inbox.once($3, 'activity')"
		if _, err := tx.Exec(ctx, insert, e.Payload.ID, e.Payload.Title, e.ID); err != nil {
			return err
		}
		ids[i] = e.ID
	}
	_, err = tx.Exec(ctx, "SELECT outbox.ack('activity', $1)", ids)
	return err
}

// participate answers a saga's command. The barrier holds back one that is repeated or late.
func participate(ctx context.Context, tx pgx.Tx) error {
	var (
		command, topic, token string
		t                     task
		run                   bool
		reply                 struct {
			OK   bool
			Data json.RawMessage
		}
	)
	const poll = `SELECT to_jsonb(m), topic, payload, attributes ->> 'sagatoken', run, coalesce(reply, '{}')
		FROM outbox.poll('calendar', max => 1, wait => $1) m, saga.admit(to_jsonb(m))`
	err := tx.QueryRow(ctx, poll, longPoll).Scan(&command, &topic, &t, &token, &run, &reply)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil
	} else if err != nil {
		return err
	}
	if run {
		ok, data, err := carryOut(ctx, tx, topic, t)
		if err != nil {
			return err
		}
		const record = "SELECT saga.record($1, $2, $3)"
		if err := tx.QueryRow(ctx, record, command, ok, data).Scan(&reply); err != nil {
			return err
		}
	}
	_, err = tx.Exec(ctx, "SELECT saga.reply($1, $2, $3)", token, reply.OK, string(reply.Data))
	return err
}

func carryOut(ctx context.Context, tx pgx.Tx, topic string, t task) (ok bool, data string, err error) {
	switch {
	case topic == "calendar.release":
		_, err = tx.Exec(ctx, "DELETE FROM booking WHERE task_id = $1", t.ID)
	case t.Hours > 8:
		return false, `{"error": "longer than a day"}`, nil
	default:
		_, err = tx.Exec(ctx, "INSERT INTO booking VALUES ($1, $2)", t.ID, t.Hours)
	}
	return true, "{}", err
}

func forever(ctx context.Context, conn *pgx.Conn, work func(context.Context, pgx.Tx) error) error {
	for {
		if err := pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error { return work(ctx, tx) }); err != nil {
			return err
		}
	}
}

func run(ctx context.Context, args []string) error {
	conn, err := pgx.Connect(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		return err
	}
	defer conn.Close(ctx)

	switch {
	case len(args) == 3 && args[0] == "create":
		hours, err := strconv.Atoi(args[2])
		if err != nil {
			return err
		}
		return create(ctx, conn, task{Title: args[1], Hours: hours})
	case len(args) == 1 && args[0] == "consume":
		return forever(ctx, conn, consume)
	case len(args) == 1 && args[0] == "participate":
		return forever(ctx, conn, participate)
	}
	return errors.New("usage: tasks create TITLE HOURS | consume | participate")
}

func main() {
	if err := run(context.Background(), os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}
