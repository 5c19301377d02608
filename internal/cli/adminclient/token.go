package adminclient

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/usherlb/usher/internal/bom"
	"github.com/usherlb/usher/internal/cli/input"
)

const maxTokenBytes = 4 << 10

// LoadToken returns the token in flagFile, else in USHER_ADMIN_TOKEN, else in configuredFile, else "".
func LoadToken(flagFile, configuredFile string) (string, error) {
	path := SelectTokenFile(flagFile, configuredFile)
	if token := os.Getenv("USHER_ADMIN_TOKEN"); path == "" && token != "" {
		return parseToken("USHER_ADMIN_TOKEN", token)
	}
	if path == "" {
		return "", nil
	}
	data, err := input.ReadFile(path)
	if err != nil {
		return "", fmt.Errorf("admin token: %w", err)
	}
	return parseToken(path, string(data))
}

// SelectTokenFile returns the file that LoadToken reads, or "" if it reads none.
func SelectTokenFile(flagFile, configuredFile string) string {
	if os.Getenv("USHER_ADMIN_TOKEN") != "" {
		return flagFile
	}
	return cmp.Or(flagFile, configuredFile)
}

func parseToken(source, text string) (token string, err error) {
	token = strings.TrimSpace(bom.Trim(text))
	switch {
	case token == "":
		err = errors.New("is empty")
	case len(text) > maxTokenBytes:
		err = fmt.Errorf("is longer than %d bytes", maxTokenBytes)
	case strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }):
		err = errors.New("is not one word of printable ASCII, saved as UTF-8")
	default:
		return token, nil
	}
	return "", fmt.Errorf("the admin token in %s %w", source, err)
}
