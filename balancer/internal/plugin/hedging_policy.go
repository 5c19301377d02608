package plugin

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
)

// hedgingPolicy is the part of a service config's hedgingPolicy (gRFC A6) that applies. A call has two attempts at most.
type hedgingPolicy struct {
	minDelay      time.Duration
	nonFatalCodes []codes.Code
}

// hedgingPolicies maps "/service/method", "/service/" and "" to the policy of each name in a service config. The value
// is nil for a name whose methodConfig has none.
type hedgingPolicies map[string]*hedgingPolicy

type hedgingPolicyJSON struct {
	MaxAttempts         json.Number
	HedgingDelay        string
	NonFatalStatusCodes []codes.Code
}

// parseHedgingPolicies reads a service config that gRPC has validated, except for hedgingPolicy, which gRPC ignores.
// It returns nil if no method has one.
func parseHedgingPolicies(serviceConfig string) (hedgingPolicies, error) {
	if serviceConfig == "" {
		return nil, nil
	}
	var config struct {
		MethodConfig []struct {
			Name          []struct{ Service, Method string }
			HedgingPolicy *hedgingPolicyJSON
		}
	}
	err := json.Unmarshal([]byte(serviceConfig), &config)
	if err != nil {
		return nil, err
	}
	policies, hasPolicy := hedgingPolicies{}, false
	for _, methodConfig := range config.MethodConfig {
		policy, err := methodConfig.HedgingPolicy.parse()
		if err != nil {
			return nil, err
		}
		hasPolicy = hasPolicy || policy != nil
		for _, name := range methodConfig.Name {
			path := ""
			if name.Service != "" {
				path = "/" + name.Service + "/" + name.Method
			}
			policies[path] = policy
		}
	}
	if !hasPolicy {
		return nil, nil
	}
	return policies, nil
}

// parse returns nil if p is nil or allows only one attempt.
func (p *hedgingPolicyJSON) parse() (*hedgingPolicy, error) {
	if p == nil {
		return nil, nil
	}
	maxAttempts, err := p.MaxAttempts.Int64()
	switch {
	case p.MaxAttempts == "":
		return nil, errors.New("maxAttempts is missing; set it to 2")
	case err != nil || maxAttempts < 1:
		return nil, fmt.Errorf("maxAttempts %s is not a positive integer", p.MaxAttempts)
	case maxAttempts == 1:
		return nil, nil
	}
	policy := &hedgingPolicy{nonFatalCodes: p.NonFatalStatusCodes}
	if p.HedgingDelay != "" {
		policy.minDelay, err = time.ParseDuration(p.HedgingDelay)
		if err != nil || policy.minDelay < 0 {
			return nil, fmt.Errorf(`hedgingDelay %q is not a duration of at least 0, such as "0.05s"`, p.HedgingDelay)
		}
	}
	return policy, nil
}

// find returns the policy of the most specific name that matches method, as gRPC selects a methodConfig, or nil.
func (p hedgingPolicies) find(method string) *hedgingPolicy {
	if p == nil {
		return nil
	}
	for _, path := range [...]string{method, method[:strings.LastIndexByte(method, '/')+1]} {
		if policy, ok := p[path]; ok {
			return policy
		}
	}
	return p[""]
}
