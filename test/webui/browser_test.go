package webui_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/healthcert/healthcert/test/rig"
)

// marionetteAddress is where Firefox takes commands. It is free in the tests' own network namespace,
// for one browser at a time.
const marionetteAddress = "127.0.0.1:2828"

// A browser is a headless Firefox, driven through Marionette: each message is its length, a colon, and JSON.
type browser struct {
	process *rig.Process
	conn    net.Conn
	reader  *bufio.Reader
}

type arguments = map[string]any

// startBrowser runs a command that starts Firefox, and connects to it.
func startBrowser(t *testing.T, command rig.Cmd) *browser {
	t.Helper()
	b := &browser{process: command.With("MOZ_HEADLESS=1", "MOZ_MARIONETTE=1", "MOZ_CRASHREPORTER_DISABLE=1").Start(t)}
	b.process.Await(t, "Firefox takes commands", func() (err error) {
		b.conn, err = net.Dial("tcp", marionetteAddress)
		return err
	})
	t.Cleanup(func() { _ = b.conn.Close() })
	b.reader = bufio.NewReader(b.conn)
	var greeting any
	rig.Must(t, b.receive(&greeting))
	rig.Must(t, b.call("WebDriver:NewSession", arguments{"acceptInsecureCerts": false}, nil))
	return b
}

func (b *browser) receive(message any) error {
	if err := b.conn.SetDeadline(time.Now().Add(rig.Patience)); err != nil {
		return err
	}
	var length int
	if _, err := fmt.Fscanf(b.reader, "%d:", &length); err != nil {
		return err
	}
	data := make([]byte, length)
	if _, err := io.ReadFull(b.reader, data); err != nil {
		return err
	}
	return json.Unmarshal(data, message)
}

// call sends a command, and stores the value of its result in value unless that is nil.
func (b *browser) call(command string, args arguments, value any) error {
	request, err := json.Marshal([]any{0, 1, command, args})
	if err != nil {
		return err
	}
	if _, err := fmt.Fprintf(b.conn, "%d:%s", len(request), request); err != nil {
		return err
	}
	var failure struct{ Error, Message string }
	result := struct{ Value any }{value}
	if err := b.receive(&[]any{nil, nil, &failure, &result}); err != nil {
		return err
	}
	if failure.Error != "" {
		return fmt.Errorf("%s: %s: %s", command, failure.Error, failure.Message)
	}
	return nil
}

// element returns the ID of the first element that an XPath expression matches.
func (b *browser) element(xpath string) (string, error) {
	var reference map[string]string
	err := b.call("WebDriver:FindElement", arguments{"using": "xpath", "value": xpath}, &reference)
	return reference["element-6066-11e4-a52e-4f735466cecf"], err // the key is the WebDriver standard's
}

// act waits until an element is there and takes the command.
func (b *browser) act(t *testing.T, xpath, command string, args arguments) {
	t.Helper()
	b.process.Await(t, command+" on "+xpath, func() (err error) {
		if args["id"], err = b.element(xpath); err != nil {
			return err
		}
		return b.call(command, args, nil)
	})
}

func (b *browser) click(t *testing.T, xpath string) {
	t.Helper()
	b.act(t, xpath, "WebDriver:ElementClick", arguments{})
}

func (b *browser) typeInto(t *testing.T, xpath, text string) {
	t.Helper()
	b.act(t, xpath, "WebDriver:ElementSendKeys", arguments{"text": text})
}

// awaitText waits until an element's visible text has the part, and returns that text.
func (b *browser) awaitText(t *testing.T, xpath, part string) (text string) {
	t.Helper()
	b.process.Await(t, "the browser shows "+xpath, func() error {
		id, err := b.element(xpath)
		if err == nil {
			err = b.call("WebDriver:GetElementText", arguments{"id": id}, &text)
		}
		if err == nil && !strings.Contains(text, part) {
			err = fmt.Errorf("%q is not in:\n%s", part, text)
		}
		return err
	})
	return text
}

func (b *browser) open(url string) error {
	return b.call("WebDriver:Navigate", arguments{"url": url}, nil)
}

// quit closes Firefox, and waits until the command that started it has succeeded.
func (b *browser) quit(t *testing.T) {
	t.Helper()
	rig.Must(t, b.call("Marionette:Quit", arguments{}, nil))
	rig.Equal(t, b.process.Wait(t), 0)
}
