package rules

import (
	"errors"
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/usherlb/usher/registry/dubbo/internal/dubbourl"
)

// tag assigns its name to the providers that match addresses or, if that is empty, params.
type tag struct {
	name      string
	forced    bool // calls with this tag never fall back to untagged providers
	addresses addressSet
	params    []paramMatch
}

func (t *tag) selects(p *dubbourl.Provider) bool {
	if len(t.addresses) > 0 {
		return t.addresses.contains(p.Address)
	}
	return len(t.params) > 0 && matchParams(t.params, p.GetParam)
}

type tagDocument struct {
	ConfigVersion string `yaml:"configVersion"`
	Enabled       *bool
	Force         bool
	Tags          []tagItem
}

type tagItem struct {
	Name      string
	Addresses []string
	Match     []paramMatch
}

// decodeTags reads the YAML of a .tag-router znode.
func decodeTags(data []byte) (rule, error) {
	var doc tagDocument
	if err := yaml.Unmarshal(data, &doc); err != nil || doc.Enabled != nil && !*doc.Enabled {
		return rule{}, err
	}
	var r rule
	for i, item := range doc.Tags {
		t, err := item.toTag(&doc)
		if err != nil {
			r.unapplied = append(r.unapplied, fmt.Errorf("tags[%d]: %w", i, err))
			continue
		}
		r.tags = append(r.tags, t)
	}
	return r, nil
}

func (item tagItem) toTag(doc *tagDocument) (t *tag, err error) {
	t = &tag{name: strings.TrimSpace(item.Name), forced: doc.Force, params: item.Match}
	switch {
	case t.name == "":
		return nil, errors.New("it has no name")
	case len(item.Addresses) == 0 && len(item.Match) > 0 && !strings.HasPrefix(doc.ConfigVersion, matchVersion):
		return nil, errMatchVersion
	}
	t.addresses, err = parseAddresses(item.Addresses)
	return t, err
}
