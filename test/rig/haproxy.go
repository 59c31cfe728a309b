package rig

import (
	"encoding/csv"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"time"
)

// A StatsSocket is the path at which HAProxy takes commands: its "stats socket".
type StatsSocket string

// Ask sends one command and returns the answer.
func (s StatsSocket) Ask(command string) (string, error) {
	conn, err := net.Dial("unix", string(s))
	if err != nil {
		return "", err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(Patience))
	fmt.Fprintln(conn, command)
	answer, err := io.ReadAll(conn)
	return string(answer), err
}

// ServerStats is one server's statistics by column, such as "pxname", "svname", "status" and "check_code".
type ServerStats map[string]string

// Servers returns the statistics of each server in each backend.
func (s StatsSocket) Servers() ([]ServerStats, error) {
	const serversOnly = "show stat -1 4 -1"
	text, err := s.Ask(serversOnly)
	if err != nil {
		return nil, err
	}
	rows, err := csv.NewReader(strings.NewReader(strings.TrimPrefix(text, "# "))).ReadAll()
	if err != nil || len(rows) == 0 {
		return nil, fmt.Errorf("HAProxy's statistics are not a table:\n%s", text)
	}
	var servers []ServerStats
	for _, row := range rows[1:] {
		server := ServerStats{}
		for i, column := range rows[0] {
			server[column] = row[i]
		}
		servers = append(servers, server)
	}
	return servers, nil
}

// Shows returns a check of the statistics of the server with that name. Each cell is given as column=value.
func (s StatsSocket) Shows(name string, cells ...string) func() error {
	return func() error {
		servers, err := s.Servers()
		if err != nil {
			return err
		}
		i := slices.IndexFunc(servers, func(server ServerStats) bool { return server["svname"] == name })
		if i < 0 {
			return fmt.Errorf("none of HAProxy's %d servers is named %s", len(servers), name)
		}
		for _, cell := range cells {
			column, want, _ := strings.Cut(cell, "=")
			if got, ok := servers[i][column]; !ok || got != want {
				return fmt.Errorf("%s has %s=%s, want %s", name, column, got, want)
			}
		}
		return nil
	}
}
