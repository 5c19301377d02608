package registry

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Policies by which clients choose an instance.
const (
	PolicyLeastLoaded      = "least-loaded"
	PolicyRoundRobin       = "round-robin"
	PolicyRandom           = "random"
	PolicyLeastConnections = "least-connections"
	PolicyHash             = "hash"
)

const (
	maxSplitTargets   = 100
	maxHashLoadFactor = 100
	// percentTolerance allows for the rounding error in a sum of decimal fractions.
	percentTolerance = 1e-9
)

var policies = []string{PolicyLeastLoaded, PolicyRoundRobin, PolicyRandom, PolicyLeastConnections, PolicyHash}

// Settings is an operator's configuration of a service, and the JSON document in the service's znode. The zero value
// means defaults. Instances are identified by address, so their settings persist across restarts.
type Settings struct {
	// Drained holds the addresses that get no new calls, sorted.
	Drained []string `json:"drained,omitempty"`
	// Weights overrides the instances' own weights, by address.
	Weights map[string]int `json:"weights,omitempty"`
	// Policy is one of the Policy constants. Empty means PolicyLeastLoaded.
	Policy string `json:"policy,omitempty"`
	// HashHeader, in lower case, or HashCookie names the key for PolicyHash, which
	// needs exactly one of them. Other policies ignore both.
	HashHeader string `json:"hashHeader,omitempty"`
	HashCookie string `json:"hashCookie,omitempty"`
	// HashLoadFactor bounds the load under PolicyHash: a key overflows to its next choice
	// while its instance has this multiple of its share of the calls in flight, plus four.
	// It is from 1 to 100. With 0, the default, a key stays on its instance at any load.
	HashLoadFactor float64 `json:"hashLoadFactor,omitempty"`
	// Split divides the calls. An instance belongs to the first target that it matches, and the remainder of
	// 100% goes to the instances that match none. A target with 0% gets no calls.
	Split []SplitTarget `json:"split,omitempty"`
	// Hedge holds the path prefixes, such as "/shop.Orders/Get", of calls that are safe to run twice. Clients
	// may send a late one to a second instance. A prefix matches whole segments.
	Hedge []string `json:"hedge,omitempty"`
}

// SplitTarget is a percentage of the calls, for the instances whose metadata has every label in Match.
type SplitTarget struct {
	Match   map[string]string `json:"match"`
	Percent float64           `json:"percent"`
}

// IsDrained reports whether address, in canonical form, is in Drained, which must be sorted.
func (s Settings) IsDrained(address string) bool {
	_, isDrained := slices.BinarySearch(s.Drained, address)
	return isDrained
}

// Drain adds addresses to Drained and keeps it sorted. Like Undrain, SetWeight and ResetWeight, it takes
// addresses in the form of CanonicalAddress, and is safe on a copy of a View's Settings.
func (s *Settings) Drain(addresses ...string) {
	s.Drained = slices.Concat(s.Drained, addresses)
	slices.Sort(s.Drained)
	s.Drained = slices.Compact(s.Drained)
}

// Undrain removes addresses from Drained.
func (s *Settings) Undrain(addresses ...string) {
	s.Drained = slices.DeleteFunc(slices.Clone(s.Drained), func(address string) bool { return slices.Contains(addresses, address) })
}

// SetWeight overrides the weight of the instance at address. Normalize and UpdateSettings validate weight.
func (s *Settings) SetWeight(address string, weight int) {
	weights := make(map[string]int, len(s.Weights)+1)
	maps.Copy(weights, s.Weights)
	weights[address] = weight
	s.Weights = weights
}

// ResetWeight removes the weight override of the instance at address.
func (s *Settings) ResetWeight(address string) {
	s.Weights = maps.Clone(s.Weights)
	delete(s.Weights, address)
}

// WeightOf returns the effective weight of inst: 0 if it is drained, else its override in Weights, else its own.
func (s Settings) WeightOf(inst *Instance) int {
	if s.IsDrained(inst.Address) {
		return 0
	}
	if weight, set := s.Weights[inst.Address]; set {
		return weight
	}
	if inst.Weight == nil {
		return DefaultWeight
	}
	return *inst.Weight
}

// SplitTargetIndex returns the index in Split of the target that inst belongs to, or len(Split) for
// the remainder, and the percentage of the calls that this target gets.
func (s Settings) SplitTargetIndex(inst *Instance) (index int, percent float64) {
	remainder := 100.0
	for i, target := range s.Split {
		if inst.Matches(target.Match) {
			return i, target.Percent
		}
		remainder -= target.Percent
	}
	if remainder < percentTolerance {
		remainder = 0
	}
	return len(s.Split), remainder
}

// AllowsCalls reports whether inst may get calls: neither its effective weight nor its split percentage is 0.
func (s Settings) AllowsCalls(inst *Instance) bool {
	_, percent := s.SplitTargetIndex(inst)
	return percent > 0 && s.WeightOf(inst) > 0
}

// Normalize validates the settings and returns them in the canonical form in which
// UpdateSettings would store them. The result shares no memory with s.
func (s Settings) Normalize() (Settings, error) {
	var drainedErr, weightsErr, splitErr, hedgeErr error
	s.Drained, drainedErr = normalizeDrained(s.Drained)
	s.Weights, weightsErr = normalizeWeights(s.Weights)
	s.Split, splitErr = normalizeSplit(s.Split)
	s.Hedge, hedgeErr = normalizeHedge(s.Hedge)
	s.Policy = strings.ToLower(strings.TrimSpace(s.Policy))
	s.HashHeader = strings.ToLower(strings.TrimSpace(s.HashHeader))
	s.HashCookie = strings.TrimSpace(s.HashCookie)
	if err := cmp.Or(drainedErr, weightsErr, splitErr, hedgeErr, s.validatePolicy()); err != nil {
		return Settings{}, err
	}
	return s, nil
}

func (s Settings) validatePolicy() error {
	isFactorInRange := s.HashLoadFactor >= 1 && s.HashLoadFactor <= maxHashLoadFactor // false for NaN
	switch {
	case s.HashLoadFactor != 0 && !isFactorInRange:
		return fmt.Errorf("hash load factor %g is neither 0 (unbounded) nor between 1 and %d", s.HashLoadFactor, maxHashLoadFactor)
	case s.Policy != "" && !slices.Contains(policies, s.Policy):
		return fmt.Errorf("policy %.40q is not one of %s", s.Policy, strings.Join(policies, ", "))
	case s.Policy == PolicyHash && (s.HashHeader == "") == (s.HashCookie == ""):
		return errors.New("policy hash needs either a header or a cookie to hash")
	case s.HashHeader != "" && !isToken(s.HashHeader):
		return fmt.Errorf("%.80q is not the name of a header", s.HashHeader)
	case s.HashCookie != "" && !isToken(s.HashCookie):
		return fmt.Errorf("%.80q is not the name of a cookie", s.HashCookie)
	}
	return nil
}

// isToken reports whether s is a token (RFC 9110, section 5.6.2) of at most maxNameBytes.
func isToken(s string) bool {
	return len(s) <= maxNameBytes && !strings.ContainsFunc(s, func(r rune) bool {
		return r <= ' ' || r > '~' || strings.ContainsRune(`"(),/:;<=>?@[\]{}`, r)
	})
}

func normalizeDrained(addresses []string) ([]string, error) {
	var normalized []string
	for _, address := range addresses {
		address, err := CanonicalAddress(address)
		if err != nil {
			return nil, fmt.Errorf("drained: %w", err)
		}
		normalized = append(normalized, address)
	}
	slices.Sort(normalized)
	return slices.Compact(normalized), nil
}

func normalizeWeights(weights map[string]int) (map[string]int, error) {
	if len(weights) == 0 {
		return nil, nil
	}
	normalized := make(map[string]int, len(weights))
	for address, weight := range weights {
		address, err := CanonicalAddress(address)
		if err != nil {
			return nil, fmt.Errorf("weights: %w", err)
		}
		if _, err := normalizeNumber("weight", &weight, MaxWeight); err != nil {
			return nil, fmt.Errorf("%s: %w", address, err)
		}
		if other, seen := normalized[address]; seen && other != weight {
			return nil, fmt.Errorf("%s has two weights, under equivalent forms of the address", address)
		}
		normalized[address] = weight
	}
	return normalized, nil
}

func normalizeSplit(split []SplitTarget) ([]SplitTarget, error) {
	if len(split) > maxSplitTargets {
		return nil, fmt.Errorf("split has %d shares, over the limit of %d", len(split), maxSplitTargets)
	}
	var normalized []SplitTarget
	var total float64
	for i, target := range split {
		target, err := target.normalize()
		if err != nil {
			return nil, fmt.Errorf("share %d of the split: %w", i+1, err)
		}
		if earlier := slices.IndexFunc(normalized, target.isSubsetOf); earlier >= 0 {
			return nil, fmt.Errorf("share %d of the split can have no instances: share %d takes all that match it", i+1, earlier+1)
		}
		normalized = append(normalized, target)
		total += target.Percent
	}
	if total > 100+percentTolerance {
		return nil, fmt.Errorf("split adds up to %.10g%%, over 100%%", total)
	}
	return normalized, nil
}

func (s SplitTarget) normalize() (SplitTarget, error) {
	if inRange := s.Percent >= 0 && s.Percent <= 100; !inRange { // false for NaN
		return SplitTarget{}, fmt.Errorf("percent %g is not between 0 and 100", s.Percent)
	}
	if len(s.Match) == 0 {
		return SplitTarget{}, errors.New("it has no label to match")
	}
	match := make(map[string]string, len(s.Match))
	for key, value := range s.Match {
		key = strings.TrimSpace(key)
		if _, seen := match[key]; seen || key == "" {
			return SplitTarget{}, fmt.Errorf("label name %.80q is empty or repeated", key)
		}
		match[key] = strings.TrimSpace(value)
	}
	return SplitTarget{Match: match, Percent: s.Percent}, nil
}

// isSubsetOf reports whether every instance that matches s also matches other.
func (s SplitTarget) isSubsetOf(other SplitTarget) bool {
	both := maps.Clone(s.Match)
	maps.Copy(both, other.Match)
	return maps.Equal(both, s.Match)
}
