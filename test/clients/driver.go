// pgx's side of test_drivers.py. It is built in the module of examples/clients/go.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"log"
	"os"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
)

func native(parameter any) any {
	switch p := parameter.(type) {
	case float64:
		return int64(p)
	case []any:
		list := make([]string, len(p))
		for i := range p {
			list[i] = p[i].(string)
		}
		return list
	case map[string]any:
		if seconds, ok := p["seconds"].(float64); ok {
			return time.Duration(seconds) * time.Second
		}
		if text, ok := p["json"].(string); ok {
			return json.RawMessage(text)
		}
		var id pgtype.UUID
		if err := id.Scan(p["uuid"]); err != nil {
			log.Fatal(err)
		}
		return id
	}
	return parameter
}

func main() {
	ctx := context.Background()
	conn, err := pgx.Connect(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	for input := json.NewDecoder(os.Stdin); input.More(); {
		var line []any
		if err := input.Decode(&line); err != nil {
			log.Fatal(err)
		}
		for i := range line {
			line[i] = native(line[i])
		}
		var value *string
		err := conn.QueryRow(ctx, line[0].(string), line[1:]...).Scan(&value)
		answer := map[string]any{"value": value}
		if err != nil && !errors.Is(err, pgx.ErrNoRows) {
			answer = map[string]any{"error": err.Error()}
		}
		if err := json.NewEncoder(os.Stdout).Encode(answer); err != nil {
			log.Fatal(err)
		}
	}
}
