package registry

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/usherlb/usher/zoo"
)

// ErrBadSettings indicates that a service's znode does not hold valid settings. ReplaceSettings repairs it.
var ErrBadSettings = errors.New("the stored settings are bad")

// ErrSettingsLost is wrapped by an entry of View.Problems while ZooKeeper has lost a service's settings
// and the view keeps the last known ones. Any write of the settings clears it.
var ErrSettingsLost = errors.New("ZooKeeper lost the stored settings; the last known ones stay in force until new ones are written")

// UpdateSettings calls edit on a service's settings, validates and stores the result, and returns it in canonical
// form. It retries after a concurrent write, so edit may run many times. An error from edit aborts the update.
// Unknown stored fields are preserved. The service need not exist yet. While this client's watchers report
// ErrSettingsLost, edit starts from the settings that they keep. It waits for ZooKeeper until ctx ends.
func (c *Client) UpdateSettings(ctx context.Context, service string, edit func(*Settings) error) (Settings, error) {
	service, err := normalizeServiceName(service)
	if err != nil {
		return Settings{}, fmt.Errorf("registry: update settings: %w", err)
	}
	var settings Settings
	var editErr error // from the function below, rather than from reading or writing
	_, err = zoo.UpdateJSON(ctx, c.zoo, getServicePath(service), func(stored *json.RawMessage) error {
		lostSettings, isLost := c.findLostSettings(service)
		if isLost && len(*stored) == 0 {
			*stored, _ = json.Marshal(lostSettings) // normalized settings always encode
		}
		settings, *stored, editErr = editSettings(*stored, edit)
		return editErr
	})
	if _, isSyntaxError := errors.AsType[*json.SyntaxError](err); isSyntaxError && editErr == nil {
		err = fmt.Errorf("%w: %w", ErrBadSettings, err)
	}
	if err != nil {
		return Settings{}, fmt.Errorf("registry: update settings of %q: %w", service, err)
	}
	return settings, nil
}

// ReplaceSettings validates settings and overwrites the data of the service's znode, even
// if that is invalid. It returns the settings in canonical form.
func (c *Client) ReplaceSettings(ctx context.Context, service string, settings Settings) (Settings, error) {
	service, err := normalizeServiceName(service)
	if err != nil {
		return Settings{}, fmt.Errorf("registry: replace settings: %w", err)
	}
	settings, data, err := editSettings(nil, func(s *Settings) error {
		*s = settings
		return nil
	})
	if err == nil {
		// Try Set first: an operator may lack the CREATE permission on /servers.
		_, err = c.zoo.Set(ctx, getServicePath(service), data, zoo.AnyVersion)
	}
	if errors.Is(err, zoo.ErrNoNode) {
		_, err = c.zoo.Create(ctx, getServicePath(service), data, zoo.Persistent, zoo.WithParents())
	}
	if errors.Is(err, zoo.ErrNodeExists) || errors.Is(err, zoo.ErrUnknownOutcome) {
		_, err = c.zoo.Set(ctx, getServicePath(service), data, zoo.AnyVersion)
	}
	if err != nil {
		return Settings{}, fmt.Errorf("registry: replace settings of %q: %w", service, err)
	}
	return settings, nil
}

// editSettings returns the settings after edit, and the document that replaces stored.
func editSettings(stored []byte, edit func(*Settings) error) (Settings, []byte, error) {
	settings, err := decodeSettings(stored)
	if err != nil {
		return Settings{}, nil, err
	}
	if err := edit(&settings); err != nil {
		return Settings{}, nil, err
	}
	settings, err = settings.Normalize()
	if err != nil {
		return Settings{}, nil, err
	}
	data, err := encodeSettings(settings, stored)
	return settings, data, err
}
