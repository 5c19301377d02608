package rules

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/registry/dubbo/internal/dubbourl"
)

const (
	defaultDestinationWeight = 100
	// weightedVersion is the configVersion whose conditions have several destinations.
	weightedVersion = "v3.1"
)

// variant is a group and version of an interface.
type variant struct{ group, version string }

// condition is one "when => then" of a condition router.
type condition struct {
	name         string
	variant      variant // of a URL rule
	when         []clause
	destinations []destination // if empty, the calls are blocked
	force        bool
	priority     int64 // of a URL rule
}

type destination struct {
	clauses []clause
	weight  int
}

// clause is the patterns of an expression for one key.
type clause struct {
	key string
	registry.Patterns
}

var (
	// tokenPattern matches an operator, which may be empty, and its operand.
	tokenPattern   = regexp.MustCompile(`([&!=,]*)\s*([^&!=,\s]+)`)
	prefixReplacer = strings.NewReplacer("consumer.", "", "provider.", "")
)

// parseClauses reads an expression such as "host = 10.0.* & port != 80,81".
func parseClauses(expression string) ([]clause, error) {
	var clauses []clause
	current := -1
	var patterns *[]string
	for _, token := range tokenPattern.FindAllStringSubmatch(expression, -1) {
		operator, operand := token[1], token[2]
		switch {
		case operator == "" || operator == "&":
			patterns = nil
			current = slices.IndexFunc(clauses, func(c clause) bool { return c.key == operand })
			if current < 0 {
				current = len(clauses)
				clauses = append(clauses, clause{key: operand})
			} else if operator == "" {
				clauses[current] = clause{key: operand}
			}
			continue
		case operator == "=" && current >= 0:
			patterns = &clauses[current].Include
		case operator == "!=" && current >= 0:
			patterns = &clauses[current].Exclude
		case operator != "," || patterns == nil:
			return nil, fmt.Errorf("unexpected %.10q before %.40q", operator, operand)
		}
		*patterns = append(*patterns, operand)
	}
	return clauses, nil
}

func parseWhen(expression string) ([]clause, error) {
	if strings.TrimSpace(expression) == "true" {
		return nil, nil
	}
	return parseClauses(expression)
}

func parseThen(expression string) ([]clause, error) {
	if strings.TrimSpace(expression) == "false" {
		return nil, nil
	}
	return parseClauses(expression)
}

func parseCondition(text string) (*condition, error) {
	if strings.TrimSpace(text) == "" {
		return nil, errors.New("it is empty")
	}
	when, then, hasArrow := strings.Cut(prefixReplacer.Replace(text), "=>")
	if !hasArrow {
		when, then = "", when
	}
	whenClauses, whenErr := parseWhen(when)
	thenClauses, thenErr := parseThen(then)
	c := &condition{when: whenClauses}
	if len(thenClauses) > 0 {
		c.destinations = []destination{{thenClauses, defaultDestinationWeight}}
	}
	return c, cmp.Or(whenErr, thenErr)
}

// parseWeightedCondition reads an item of a v3.1 rule.
func parseWeightedCondition(node *yaml.Node) (*condition, error) {
	var item struct {
		From struct{ Match string }
		To   []struct{ Match, Weight string }
	}
	if err := node.Decode(&item); err != nil {
		return nil, err
	}
	when, err := parseWhen(item.From.Match)
	if err != nil {
		return nil, err
	}
	c := &condition{when: when}
	for _, to := range item.To {
		clauses, err := parseThen(to.Match)
		err = cmp.Or(err, dubbourl.ValidateNumbers(func(key string) string { return map[string]string{dubbourl.KeyWeight: to.Weight}[key] }))
		if err != nil {
			return nil, err
		}
		c.destinations = append(c.destinations, destination{clauses, int(max(dubbourl.ParseNumber(to.Weight, defaultDestinationWeight), 0))})
	}
	return c, nil
}

var errArguments = errors.New("it tests arguments, which only a Java consumer has")

func (c *condition) testsArguments() bool {
	return slices.ContainsFunc(c.when, func(c clause) bool { return strings.HasPrefix(c.key, "arguments") })
}

// decodeConditions reads the YAML of the .condition-router znode called name. As in
// Dubbo, one malformed condition invalidates the rule.
func decodeConditions(data []byte, name string) (rule, error) {
	var doc struct {
		ConfigVersion  string `yaml:"configVersion"`
		Enabled, Force string // Dubbo also reads them from strings.
		Conditions     []yaml.Node
	}
	if err := yaml.Unmarshal(data, &doc); err != nil || !parseBoolean(doc.Enabled, true) {
		return rule{}, err
	}
	version := strings.ToLower(doc.ConfigVersion)
	weighted := strings.HasPrefix(version, weightedVersion)
	if !weighted && version > weightedVersion {
		return rule{}, fmt.Errorf("configVersion %.40q is newer than %s", doc.ConfigVersion, weightedVersion)
	}
	var r rule
	for i := range doc.Conditions {
		var c *condition
		var err error
		if weighted {
			c, err = parseWeightedCondition(&doc.Conditions[i])
		} else {
			c, err = parseCondition(doc.Conditions[i].Value)
		}
		if err != nil {
			return rule{}, fmt.Errorf("conditions[%d]: %w", i, err)
		}
		if c.testsArguments() {
			r.unapplied = append(r.unapplied, fmt.Errorf("conditions[%d]: %w", i, errArguments))
			continue
		}
		c.name, c.force = fmt.Sprintf("%s conditions[%d]", name, i), parseBoolean(doc.Force, false)
		r.conditions = append(r.conditions, c)
	}
	return r, nil
}

// parseBoolean parses a YAML 1.1 boolean, or a string as Java does.
func parseBoolean(text string, fallback bool) bool {
	if text == "" {
		return fallback
	}
	return slices.Contains([]string{"true", "yes", "on"}, strings.ToLower(text))
}

// decodeLegacyCondition reads a route:// or condition:// URL.
func decodeLegacyCondition(u dubbourl.URL) ([]*condition, error) {
	if dubbourl.IsFalse(u.Params[dubbourl.KeyEnabled]) {
		return nil, nil
	}
	name := cmp.Or(u.Params["name"], u.Scheme+"://"+u.Host+"/"+u.Path)
	text, err := url.QueryUnescape(u.Params["rule"])
	var c *condition
	if err == nil {
		c, err = parseCondition(text)
	}
	if err == nil && c.testsArguments() {
		err = errArguments
	}
	if err != nil {
		return nil, fmt.Errorf("router %.80q: %w", name, err)
	}
	c.name, c.force, c.priority = name, dubbourl.IsTrue(u.Params["force"]), dubbourl.ParseNumber(u.Params["priority"], 0)
	c.variant = variant{group: u.Params[dubbourl.KeyGroup], version: u.Params[dubbourl.KeyVersion]}
	return []*condition{c}, nil
}
