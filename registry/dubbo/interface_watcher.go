package dubbo

import (
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/usherlb/usher/internal/bom"
	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/registry/dubbo/internal/dubbourl"
	"github.com/usherlb/usher/registry/dubbo/internal/rules"
	"github.com/usherlb/usher/zoo"
)

// interfaceWatcher converts the znodes of one interface into instances. Its callbacks run serially.
type interfaceWatcher struct {
	layout Layout
	iface  string
	wc     *registry.WatchContext

	urls         map[string]decodeResult[*dubbourl.Provider] // the interface level, by znode name
	applications map[string]*applicationWatcher              // those that export the interface
	mappingErr   error                                       // the error of an invalid application name in the mapping
	ruleSet      *rules.Set
	router       *rules.Router // the last compiled rules

	published map[string]*dubbourl.Provider // the providers given to wc.Put, by DedupKey
	problems  map[string]error              // the errors given to wc.PutError, by znode
}

// decodeResult is the result of decoding one znode.
type decodeResult[T any] struct {
	value T
	err   error
}

// decodeAll decodes children in concurrent batches.
func decodeAll[T any](children []zoo.Child, decode func(*zoo.Child) (T, error)) []decodeResult[T] {
	const batchSize = 256
	results := make([]decodeResult[T], len(children))
	var decoding sync.WaitGroup
	for from := 0; from < len(children); from += batchSize {
		decoding.Go(func() {
			for i := from; i < min(from+batchSize, len(children)); i++ {
				results[i].value, results[i].err = decode(&children[i])
			}
		})
	}
	decoding.Wait()
	return results
}

// resolution is the output of one pass over the znodes.
type resolution struct {
	providers map[string]*dubbourl.Provider // by DedupKey
	problems  map[string]error              // by znode
}

func newResolution() resolution {
	return resolution{providers: map[string]*dubbourl.Provider{}, problems: map[string]error{}}
}

func (r resolution) add(p *dubbourl.Provider) {
	if old := r.providers[p.DedupKey]; old == nil || p.Supersedes(old) {
		r.providers[p.DedupKey] = p
	}
}

// StartWatch implements registry.Layout.
func (l Layout) StartWatch(iface string, wc *registry.WatchContext) {
	w := openInterfaceWatcher(l.withDefaults(), iface, wc)
	wc.WatchData(w.layout.getMappingPath(iface), w.applyMapping)
	wc.BeforeView(w.reconcile)
}

// openInterfaceWatcher watches the rules and the interface level.
func openInterfaceWatcher(l Layout, iface string, wc *registry.WatchContext) *interfaceWatcher {
	w := &interfaceWatcher{
		layout: l, iface: iface, wc: wc, ruleSet: rules.Watch(wc, rules.Config{
			Interface: iface, InterfacePath: l.getInterfacePath(iface), RuleRoot: l.RuleRoot, Consumer: l.getConsumerParams(iface),
		}),
		urls: map[string]decodeResult[*dubbourl.Provider]{}, applications: map[string]*applicationWatcher{},
	}
	wc.WatchNames(l.getCategoryPath(iface, "providers"), w.applyURLs)
	return w
}

func (w *interfaceWatcher) applyURLs(update zoo.CacheUpdate) {
	for _, name := range update.Removed {
		delete(w.urls, name)
	}
	urls := decodeAll(update.Changed, func(child *zoo.Child) (*dubbourl.Provider, error) { return dubbourl.DecodeProvider(child.Name) })
	for i, url := range urls {
		w.urls[update.Changed[i].Name] = url
	}
}

// applyMapping opens the applications' watches immediately, as they do for their revisions, so that
// reconcile first runs after all reads and builds each instance only once.
func (w *interfaceWatcher) applyMapping(data []byte) {
	mapped := dubbourl.SplitList(string(bom.Trim(data)))
	maps.DeleteFunc(w.applications, func(name string, app *applicationWatcher) bool {
		isRemoved := !slices.Contains(mapped, name)
		if isRemoved {
			app.close()
		}
		return isRemoved
	})
	w.mappingErr = nil
	for _, name := range mapped {
		if err := validatePathSegment("application", name); err != nil {
			w.mappingErr = err
		} else if w.applications[name] == nil {
			w.applications[name] = openApplicationWatcher(w, name)
		}
	}
}

func (w *interfaceWatcher) reconcile() {
	resolved := newResolution()
	for name, url := range w.urls {
		if url.err != nil {
			resolved.problems[w.layout.getCategoryPath(w.iface, "providers")+"/"+dubbourl.TrimParams(name)] = url.err
		} else if url.value != nil {
			resolved.add(url.value)
		}
	}
	w.addApplications(resolved)
	rulesChanged := w.ruleSet.Reconcile(resolved.providers, resolved.problems)
	router := w.ruleSet.CompileRouter(resolved.providers)
	rulesChanged = rulesChanged || !router.HasSameSelectors(w.router)
	w.router = router
	w.wc.SetTags(router.TagRule)
	w.wc.SetConditions(router.Conditions)

	for dedupKey := range w.published {
		if resolved.providers[dedupKey] == nil {
			w.wc.Remove(dedupKey)
		}
	}
	for dedupKey, p := range resolved.providers {
		if rulesChanged || w.published[dedupKey] != p {
			inst := p.ToInstance(w.iface, w.ruleSet.GetChanges(p))
			router.LabelInstance(&inst, p)
			w.wc.Put(dedupKey, inst, 0)
		}
	}
	for znode := range w.problems {
		if resolved.problems[znode] == nil {
			w.wc.Remove(znode)
		}
	}
	for znode, err := range resolved.problems {
		w.wc.PutError(znode, err)
	}
	w.published, w.problems = resolved.providers, resolved.problems
}

// addApplications adds the application-level providers to resolved.
func (w *interfaceWatcher) addApplications(resolved resolution) {
	if w.mappingErr != nil {
		resolved.problems[w.layout.getMappingPath(w.iface)] = w.mappingErr
	}
	var unresolved []*instanceNode
	for _, app := range w.applications {
		unresolved = append(unresolved, app.reconcile(resolved)...)
	}
	if len(unresolved) == 0 {
		return
	}
	// An instance without metadata is skipped if an interface-level URL has its address.
	known := map[string]bool{}
	for _, p := range resolved.providers {
		known[p.Address] = true
	}
	for _, node := range unresolved {
		if len(node.providers) > 0 && slices.ContainsFunc(node.listAddresses(), func(address string) bool { return known[address] }) {
			continue
		}
		node.addTo(resolved)
		resolved.problems[node.path] = errors.Join(node.err, node.revision.wrapError())
	}
}
