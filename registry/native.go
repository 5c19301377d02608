package registry

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/usherlb/usher/internal/bom"
	"github.com/usherlb/usher/zoo"
)

const (
	nativeID         = "native"
	servicesPath     = "/servers"
	maxDocumentBytes = 64 << 10
)

func getServicePath(service string) string { return servicesPath + "/" + service }

// nativeLayout reads /servers. It has no Encode: Registration writes the native znode
// itself, since only that znode has counters and the Leaving flag.
type nativeLayout struct{}

func (nativeLayout) ID() (string, error) { return nativeID, nil }

func (nativeLayout) Indexes() []Index { return []Index{{Path: servicesPath}} }

func (nativeLayout) StartWatch(service string, wc *WatchContext) {
	wc.WatchChildren(getServicePath(service), func(update zoo.CacheUpdate) { wc.builder.putNative(update, time.Now()) })
}

func (b *viewBuilder) putNative(update zoo.CacheUpdate, now time.Time) {
	b.putChildren(getServicePath(b.service), update, now, func(data []byte) (Instance, error) { return decodeInstance(b.service, data) })
	areSettingsChanged := b.putSettings(update)
	b.isModified = b.isModified || areSettingsChanged
}

// decodeInstance reads an untrusted document.
func decodeInstance(service string, data []byte) (Instance, error) {
	if err := validateSize(data, maxDocumentBytes); err != nil {
		return Instance{}, err
	}
	inst := Instance{Service: service}
	if err := json.Unmarshal(bom.Trim(data), &inst); err != nil {
		return Instance{}, fmt.Errorf("not a JSON instance document: %w", err)
	}
	return inst.normalize()
}

func encodeInstance(inst Instance) []byte {
	data, _ := json.Marshal(inst) // strings, numbers and booleans always encode
	return data
}

func validateSize(data []byte, limit int) error {
	if len(data) > limit {
		return fmt.Errorf("document of %d bytes is over the limit of %d", len(data), limit)
	}
	return nil
}
