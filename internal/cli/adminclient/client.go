// Package adminclient reads a gateway's admin API.
package adminclient

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/usherlb/usher/internal/admin"
	"github.com/usherlb/usher/internal/cli/exit"
)

const (
	// maxResponseBytes is far above the size of an overview of 10,000 services.
	maxResponseBytes = 64 << 20
	// requestTimeout is short because the commands are interactive.
	requestTimeout = 4 * time.Second
)

// transport follows no redirect and uses no proxy, so that only the gateway receives the token.
var transport = &http.Transport{DisableKeepAlives: true}

// Client sends requests to the admin API at BaseURL, with Token as the bearer token unless it is empty.
type Client struct {
	BaseURL *url.URL
	Token   string
}

// ParseAddress converts address, a host:port or an HTTP(S) URL, to a base URL. The default host is 127.0.0.1.
func ParseAddress(address string) (*url.URL, error) {
	if !strings.Contains(address, "://") {
		if _, _, err := net.SplitHostPort(address); err != nil {
			return nil, fmt.Errorf("the admin address %q is neither host:port nor a URL", address)
		}
		address = "http://" + address
	}
	baseURL, err := url.Parse(address)
	if err != nil || baseURL.Host == "" || baseURL.Scheme != "http" && baseURL.Scheme != "https" {
		return nil, errors.New("the admin address is neither host:port nor an http or https URL")
	}
	if baseURL.Hostname() == "" {
		baseURL.Host = "127.0.0.1" + baseURL.Host
	}
	return baseURL, nil
}

// GetJSON decodes the document at path, which is relative to /api.
func (c Client) GetJSON[T any](ctx context.Context, path string, query url.Values) (document T, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	body, err := c.OpenStream(ctx, path, query)
	if err != nil {
		return document, err
	}
	defer body.Close()
	if err := json.NewDecoder(io.LimitReader(body, maxResponseBytes)).Decode(&document); err != nil {
		return document, c.newProtocolError("200 OK")
	}
	return document, nil
}

// GetService returns the details of the service name.
func (c Client) GetService(ctx context.Context, name string) (admin.Service, error) {
	return c.GetJSON[admin.Service](ctx, "services/"+url.PathEscape(name), nil)
}

// OpenStream sends a GET for path, which is relative to /api, and returns the body of a 200 response.
// If the gateway is unreachable, the error is an exit.Error.
func (c Client) OpenStream(ctx context.Context, path string, query url.Values) (io.ReadCloser, error) {
	u := c.BaseURL.JoinPath("api", path)
	u.RawQuery = query.Encode()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, u.String(), nil)
	if err != nil {
		return nil, err
	}
	if c.Token != "" {
		req.Header.Set("Authorization", "Bearer "+c.Token)
	}
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return nil, exit.WithCode(fmt.Errorf("cannot reach a gateway at %s (%w); start one with 'usher gateway', or name yours with --admin or USHER_ADMIN",
			c.BaseURL.Host, err), exit.Unreachable)
	}
	if resp.StatusCode == http.StatusOK {
		return resp.Body, nil
	}
	defer resp.Body.Close()
	if resp.StatusCode == http.StatusUnauthorized {
		reason := "needs its token"
		if c.Token != "" {
			reason = "rejects the token"
		}
		return nil, fmt.Errorf("the gateway at %s %s; give the one that it was started with, in --admin-token-file or USHER_ADMIN_TOKEN", c.BaseURL.Host, reason)
	}
	var body admin.ErrorResponse
	if err := json.NewDecoder(io.LimitReader(resp.Body, maxResponseBytes)).Decode(&body); err != nil || body.Error == "" {
		return nil, c.newProtocolError(resp.Status)
	}
	return nil, fmt.Errorf("the gateway at %s responded: %s", c.BaseURL.Host, body.Error)
}

func (c Client) newProtocolError(status string) error {
	return fmt.Errorf("%s returned %s with a body that is not an admin API response; check that it is the gateway's --admin address", c.BaseURL.Host, status)
}
