package main

import (
	"encoding/json"
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// As in bodies.js.
func bodyOf(id string) []byte {
	var body []byte
	for len(body) < 100 {
		body = fmt.Append(body, id, " 100 ")
	}
	return body[:100]
}

func idIn(body []byte) (id string) {
	_, _ = fmt.Sscan(string(body), &id)
	if string(body) != string(bodyOf(id)) {
		return "damaged:" + id
	}
	return id
}

type event map[string]any

var printing sync.Mutex

func record(kind string, fields event) {
	printing.Lock()
	defer printing.Unlock()
	fields["type"], fields["at"] = kind, float64(now().Microseconds())/1000
	check(json.NewEncoder(os.Stdout).Encode(fields))
}

// As in history.js.
func now() time.Duration {
	var spec unix.Timespec
	check(unix.ClockGettime(unix.CLOCK_MONOTONIC, &spec))
	return time.Duration(spec.Nano())
}
