package dubbo

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/usherlb/usher/registry/dubbo/internal/dubbourl"
	"github.com/usherlb/usher/zoo"
)

// writePersistentNodes writes the metadata and mapping znodes through which consumers find an
// instance. They are not deleted at shutdown, since other instances share them.
func (l Layout) writePersistentNodes(ctx context.Context, z *zoo.Client, doc metadataDocument) error {
	if err := validateParentFormat(ctx, z, l.getApplicationPath(doc.App)); err != nil {
		return err
	}
	data := marshalDocument(doc)
	if err := updateNode(ctx, z, l.getMetadataPath(doc.App, doc.Revision), func(string) string { return string(data) }); err != nil {
		return err
	}
	for _, e := range doc.Services {
		err := updateNode(ctx, z, l.getMappingPath(e.Name), func(apps string) string {
			if slices.Contains(dubbourl.SplitList(apps), doc.App) {
				return apps
			}
			return strings.Join(append(dubbourl.SplitList(apps), doc.App), ",")
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// validateParentFormat rejects a dir that holds Spring or Curator instances,
// whose readers fail on any payload of another class.
func validateParentFormat(ctx context.Context, z *zoo.Client, dir string) error {
	names, _, err := z.Children(ctx, dir)
	var data []byte
	if len(names) > 0 {
		data, _, err = z.Get(ctx, dir+"/"+names[0])
	}
	if err != nil && !errors.Is(err, zoo.ErrNoNode) {
		return err
	}
	var doc struct{ Address string }
	err = json.Unmarshal(data, &doc)
	if err == nil && doc.Address != "" && !strings.Contains(string(data), payloadClass) {
		return fmt.Errorf("dubbo: %s holds instances that are not Dubbo's: choose another application name", dir)
	}
	return nil
}

// updateNode updates a persistent znode by compare-and-set, and creates it if it does not exist.
func updateNode(ctx context.Context, z *zoo.Client, path string, change func(string) string) error {
	for {
		old, stat, err := z.Get(ctx, path)
		switch text := change(string(old)); {
		case errors.Is(err, zoo.ErrNoNode):
			_, err = z.Create(ctx, path, []byte(text), zoo.Persistent, zoo.WithParents())
		case err == nil && text != string(old):
			_, err = z.Set(ctx, path, []byte(text), stat.Version)
		}
		if !errors.Is(err, zoo.ErrBadVersion) && !errors.Is(err, zoo.ErrNodeExists) {
			return err
		}
		select {
		case <-time.After(rand.N(50 * time.Millisecond)):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
