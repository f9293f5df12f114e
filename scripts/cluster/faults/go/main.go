// One machine's clients of Pulsar and of the stream protocol, on their official Go libraries. It prints the events of
// the history. At SIGUSR1 it stops publishing.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"os/signal"
	"syscall"
	"time"
)

const (
	keys            = 3
	mostUnconfirmed = 30
)

// As in lanes.js.
type lane struct {
	Lane, Topic   string
	IsSlow        bool
	KeyLife       int
	Processors    []string
	Subscriptions []subscription
}

type subscription struct{ Name, Queue, Dispatch string }

type client struct {
	Role, Door   string
	Lane         lane
	Subscription subscription
}

var settings struct {
	Machine, Host, PulsarURL, User, Password, LogFile string
	StreamPort                                        int
	Clients                                           []client
	BeatMs                                            time.Duration
}

var publishing, _ = signal.NotifyContext(context.Background(), syscall.SIGUSR1)

var roles = map[string]func(client){
	"pulsar publisher": publishByPulsar,
	"pulsar consumer":  consumeByPulsar,
	"pulsar processor": keepProcessing,
	"stream publisher": publishToStream,
	"stream consumer":  readStream,
}

func main() {
	check(json.Unmarshal([]byte(os.Args[1]), &settings))
	log.SetOutput(must(os.OpenFile(settings.LogFile, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o644)))
	for _, each := range settings.Clients {
		go roles[each.Door+" "+each.Role](each)
	}
	fmt.Println("ready")
	select {}
}

// As in publishers.js.
func (lane lane) burstSize() int {
	if publishing.Err() != nil {
		return 0
	}
	if lane.IsSlow {
		return int(1 - now()/(settings.BeatMs*time.Millisecond)%2)
	}
	return 1 + rand.N(3)
}

// Records the sending of the publisher's message with this number.
func (publisher client) recordSend(count int) (id, key string) {
	lane, machine, door, first := publisher.Lane.Lane, settings.Machine, publisher.Door, 0
	if publisher.Lane.KeyLife > 0 {
		first = count / publisher.Lane.KeyLife
	}
	id = fmt.Sprintf("%s/%s/%s/%d", lane, machine, door, count)
	key = fmt.Sprintf("%s-%s-%d", machine, door, first+rand.N(keys))
	record("send", event{"lane": lane, "id": id, "key": key, "machine": machine, "door": door, "session": machine})
	return id, key
}

// As in beat.js.
func untilBeat() time.Duration {
	beat := settings.BeatMs * time.Millisecond
	return beat - now()%beat
}

func must[Value any](value Value, err error) Value {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
