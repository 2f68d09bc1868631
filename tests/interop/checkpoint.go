// Checks a proof's checkpoint with the note and tlog packages of Go's checksum database.
package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"math/big"
	"os"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

// The fields that are read, from whichever line has them.
type fields struct {
	Did        string
	Checkpoint string
	Order      struct {
		Body struct {
			Lease struct {
				Host  string
				Epoch int
			}
		}
	}
}

func main() {
	log.SetFlags(0)
	proof := must(os.ReadFile(os.Args[1]))
	lines := bytes.Split(bytes.TrimSuffix(proof, []byte("\n")), []byte("\n"))
	entries := lines[1 : len(lines)-1]
	signed := parse(lines[len(lines)-1]).Checkpoint
	lease := parse(entries[1]).Order.Body.Lease
	for _, entry := range entries {
		if later := parse(entry).Order.Body.Lease; later.Epoch > 0 {
			lease = later
		}
	}
	scid := strings.TrimPrefix(parse(lines[0]).Did, "did:scid:vh:1:")
	origin := fmt.Sprintf("%s/%d", scid, lease.Epoch)
	host := must(note.NewVerifier(must(note.NewEd25519VerifierKey(origin, keyOf(lease.Host)))))

	if err := check(signed, host, entries); err != nil {
		log.Fatalf("sumdb refuses the checkpoint: %v", err)
	}
	altered := append([][]byte{[]byte("{}")}, entries[1:]...)
	if check(signed, host, altered) == nil {
		log.Fatal("sumdb accepts an altered entry")
	}
	forged := strings.Replace(signed, body(origin, entries), body(origin, altered), 1)
	var invalid *note.InvalidSignatureError
	if !errors.As(check(forged, host, altered), &invalid) {
		log.Fatal("sumdb does not refuse the signature of an altered checkpoint")
	}
	fmt.Printf("sumdb: accepts the checkpoint of %d entries, and refuses altered ones\n", len(entries))
}

func check(signed string, host note.Verifier, entries [][]byte) error {
	opened, err := note.Open([]byte(signed), note.VerifierList(host))
	if err != nil {
		return err
	}
	if want := body(host.Name(), entries); opened.Text != want {
		return fmt.Errorf("it says %q, and the entries give %q", opened.Text, want)
	}
	return nil
}

// body is the text that a checkpoint of these entries signs.
func body(origin string, entries [][]byte) string {
	var stored []tlog.Hash
	reader := tlog.HashReaderFunc(func(indexes []int64) (hashes []tlog.Hash, err error) {
		for _, index := range indexes {
			hashes = append(hashes, stored[index])
		}
		return hashes, nil
	})
	for seq, entry := range entries {
		stored = append(stored, must(tlog.StoredHashes(int64(seq), entry, reader))...)
	}
	root := must(tlog.TreeHash(int64(len(entries)), reader))
	return fmt.Sprintf("%s\n%d\n%s\n", origin, len(entries), root)
}

// keyOf is the Ed25519 key that a did:key spells in base 58, after two bytes that name its type.
func keyOf(did string) []byte {
	const digits = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz"
	number := new(big.Int)
	for _, digit := range strings.TrimPrefix(did, "did:key:z") {
		number.Mul(number, big.NewInt(58))
		number.Add(number, big.NewInt(int64(strings.IndexRune(digits, digit))))
	}
	return bytes.TrimPrefix(number.Bytes(), []byte{0xed, 0x01})
}

func parse(line []byte) (parsed fields) {
	err := json.Unmarshal(line, &parsed)
	return must(parsed, err)
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
