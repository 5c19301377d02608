package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/usherlb/usher/registry"
)

type setOptions struct {
	settingsOptions
	weights, split, hedge          []string
	policy, hashHeader, hashCookie string
	hashLoadFactor                 float64
	reset                          bool
}

func newSetCommand() *cobra.Command {
	var o setOptions
	cmd := &cobra.Command{
		Use:   "set SERVICE",
		Short: "Show or change a service's weights, policy, split and hedging",
		Long: `Change how every client and gateway balances a service, and print the resulting
settings. A setting that no flag specifies is unchanged.`,
		Example: `  usher set orders
  usher set orders --weight 127.0.0.1:50051=200 --weight 127.0.0.1:50052=default
  usher set orders --policy hash --hash-header x-user-id
  usher set orders --split version=v2:10
  usher set orders --hedge /shop.Orders/Get --hedge /shop.Orders/List`,
		Args: cobra.ExactArgs(1),
		RunE: o.run,
	}
	o.addFlags(cmd, nil)
	o.addForceFlag(cmd)
	flags := cmd.Flags()
	flags.StringArrayVar(&o.weights, "weight", nil, "override a weight with `ADDRESS=N`, or stop with ADDRESS=default; repeatable")
	flags.StringVar(&o.policy, "policy", "", "`policy`: least-loaded, round-robin, random, least-connections or hash")
	flags.StringVar(&o.hashHeader, "hash-header", "", "`name` of the header to hash; implies --policy hash")
	flags.StringVar(&o.hashCookie, "hash-cookie", "", "`name` of the cookie to hash; implies --policy hash")
	flags.Float64Var(&o.hashLoadFactor, "hash-load-factor", 0, "under the hash policy, move keys off an instance that has this `multiple` of its share of the calls; 0 never does")
	flags.StringArrayVar(&o.split, "split", nil, "a share of the calls, as `key=value:PERCENT`, or none; repeatable; replaces the whole split")
	flags.StringArrayVar(&o.hedge, "hedge", nil, "path `prefix` of calls that are safe to run twice, or none; repeatable; replaces the whole list")
	flags.BoolVar(&o.reset, "reset", false, "start from the defaults, which also undrains every instance")
	cmd.MarkFlagsMutuallyExclusive("hash-header", "hash-cookie")
	return cmd
}

func (o *setOptions) run(cmd *cobra.Command, args []string) error {
	change, err := o.parse(cmd.Flags().Changed)
	if err != nil {
		return err
	}
	return o.apply(cmd, args[0], func(ctx context.Context, reg *registry.Client, view *registry.View) (registry.Settings, error) {
		for _, w := range change.weights {
			if w.weight != nil {
				if err := o.checkRegistered(cmd, view, w.address); err != nil {
					return registry.Settings{}, err
				}
			} else if _, overridden := view.Settings.Weights[w.address]; !overridden {
				warnf(cmd, "%s has no weight to remove in %s", w.address, view.Service)
			}
		}
		switch {
		case o.reset:
			return resetSettings(ctx, cmd, reg, view, change)
		case change.weights == nil && change.policy == "" && change.hashLoadFactor == nil && !change.replacesSplit && !change.replacesHedge:
			return getStoredSettings(view)
		default:
			return reg.UpdateSettings(ctx, view.Service, change.applyTo)
		}
	})
}

func resetSettings(ctx context.Context, cmd *cobra.Command, reg *registry.Client, view *registry.View, change settingsChange) (registry.Settings, error) {
	var settings registry.Settings
	if err := change.applyTo(&settings); err != nil {
		return settings, err
	}
	settings, err := reg.ReplaceSettings(ctx, view.Service, settings)
	if err == nil && len(view.Settings.Drained) > 0 {
		warnf(cmd, "no longer drained: %s", strings.Join(view.Settings.Drained, " "))
	}
	return settings, err
}

// getStoredSettings returns an error if the stored settings are invalid, because view.Settings is then a fallback.
func getStoredSettings(view *registry.View) (registry.Settings, error) {
	for _, problem := range view.Problems {
		if errors.Is(problem, registry.ErrBadSettings) {
			return registry.Settings{}, problem
		}
	}
	return view.Settings, nil
}

// settingsChange is the edit that the flags of set specify.
type settingsChange struct {
	weights                        []weightChange
	policy, hashHeader, hashCookie string
	hashLoadFactor                 *float64 // nil unless given
	replacesSplit                  bool
	split                          []registry.SplitTarget
	replacesHedge                  bool
	hedge                          []string
}

type weightChange struct {
	address string
	weight  *int // nil to remove the override
}

func (c settingsChange) applyTo(s *registry.Settings) error {
	for _, w := range c.weights {
		if w.weight == nil {
			s.ResetWeight(w.address)
		} else {
			s.SetWeight(w.address, *w.weight)
		}
	}
	keepsHashKey := c.policy == registry.PolicyHash && c.hashHeader == "" && c.hashCookie == ""
	if c.policy != "" && !keepsHashKey {
		s.HashHeader, s.HashCookie = c.hashHeader, c.hashCookie
	}
	s.Policy = cmp.Or(c.policy, s.Policy)
	if c.replacesSplit {
		s.Split = c.split
	}
	if c.replacesHedge {
		s.Hedge = c.hedge
	}
	if c.policy != "" && c.policy != registry.PolicyHash {
		s.HashLoadFactor = 0
	}
	if c.hashLoadFactor != nil {
		if *c.hashLoadFactor != 0 && s.Policy != registry.PolicyHash {
			return errors.New("--hash-load-factor needs the hash policy; add --hash-header or --hash-cookie")
		}
		s.HashLoadFactor = *c.hashLoadFactor
	}
	return nil
}

// parse checks the flags' syntax. The registry validates their values.
func (o *setOptions) parse(isFlagSet func(flag string) bool) (settingsChange, error) {
	c := settingsChange{
		policy: normalizeKeyword(o.policy), hashHeader: strings.TrimSpace(o.hashHeader), hashCookie: strings.TrimSpace(o.hashCookie),
		replacesSplit: isFlagSet("split"), replacesHedge: isFlagSet("hedge"),
	}
	if isFlagSet("hash-load-factor") {
		c.hashLoadFactor = &o.hashLoadFactor
	}
	for flag, value := range map[string]string{"policy": c.policy, "hash-header": c.hashHeader, "hash-cookie": c.hashCookie} {
		if isFlagSet(flag) && value == "" {
			return c, fmt.Errorf("--%s is empty", flag)
		}
	}
	if c.hashHeader != "" || c.hashCookie != "" {
		c.policy = cmp.Or(c.policy, registry.PolicyHash)
		if c.policy != registry.PolicyHash {
			return c, fmt.Errorf("--hash-header and --hash-cookie go with --policy hash, not %q", c.policy)
		}
	}
	for _, text := range o.weights {
		w, err := parseWeight(text)
		if err != nil {
			return c, fmt.Errorf("--weight %q: %w", text, err)
		}
		c.weights = append(c.weights, w)
	}
	var err error
	c.hedge, err = parseListFlag("hedge", o.hedge)
	if err != nil {
		return c, err
	}
	split, err := parseListFlag("split", o.split)
	if err != nil {
		return c, err
	}
	for _, text := range split {
		target, err := parseSplitTarget(text)
		if err != nil {
			return c, fmt.Errorf("--split %q: %w", text, err)
		}
		c.split = append(c.split, target)
	}
	return c, nil
}

// parseListFlag returns the values of a repeatable flag, or nil if its only value is "none".
func parseListFlag(flag string, values []string) ([]string, error) {
	if !slices.ContainsFunc(values, func(text string) bool { return normalizeKeyword(text) == "none" }) {
		return values, nil
	}
	if len(values) > 1 {
		return nil, fmt.Errorf("--%s none cannot go with another --%[1]s", flag)
	}
	return nil, nil
}

func parseWeight(text string) (weightChange, error) {
	address, value, _ := strings.Cut(text, "=")
	var w weightChange
	value = normalizeKeyword(value)
	if value != "default" {
		weight, err := strconv.Atoi(value)
		if err != nil {
			return w, errors.New("write ADDRESS=N, with a whole number, or ADDRESS=default")
		}
		w.weight = &weight
	}
	var err error
	w.address, err = registry.CanonicalAddress(address)
	return w, err
}

// parseSplitTarget reads "key=value[,key=value]:PERCENT".
func parseSplitTarget(text string) (registry.SplitTarget, error) {
	malformed := errors.New("write key=value[,key=value]:PERCENT, as in version=v2:10, with one --split for each share")
	colon := strings.LastIndex(text, ":")
	number := strings.TrimSpace(strings.TrimSuffix(strings.TrimSpace(text[colon+1:]), "%"))
	percent, err := strconv.ParseFloat(number, 64)
	if colon < 0 || err != nil {
		return registry.SplitTarget{}, malformed
	}
	target := registry.SplitTarget{Match: map[string]string{}, Percent: percent}
	for label := range strings.SplitSeq(text[:colon], ",") {
		key, value, ok := strings.Cut(label, "=")
		if _, repeated := target.Match[key]; !ok || repeated {
			return registry.SplitTarget{}, malformed
		}
		target.Match[key] = value
	}
	return target, nil
}
