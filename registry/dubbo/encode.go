package dubbo

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/registry/dubbo/internal/dubbourl"
	"github.com/usherlb/usher/zoo"
)

// Encode implements registry.Layout. It registers each of the instance's gRPC services as a Triple
// provider, at both levels unless Adapt has found that the application level would hide other providers. An
// instance without Methods provides the gRPC service named by its Service.
func (l Layout) Encode(inst registry.Instance) (registry.NodeSet, error) {
	return l.encodeAdapted(inst, nil)
}

func (l Layout) encodeAdapted(inst registry.Instance, adaptations map[string]adaptation) (registry.NodeSet, error) {
	l = l.withDefaults()
	l.Application, l.WarmUp = cmp.Or(l.Application, inst.Service), cmp.Or(l.WarmUp, inst.WarmUp)
	interfaces := l.getInterfaces(inst)
	if _, err := l.ID(); err != nil {
		return registry.NodeSet{}, err
	}
	address, err := registry.CanonicalAddress(inst.Address)
	err = cmp.Or(err, l.validateProvider(inst, interfaces))
	if err != nil {
		return registry.NodeSet{}, fmt.Errorf("dubbo: %w", err)
	}
	host, port := dubbourl.SplitAddress(address)

	// Per-instance parameters are excluded from the metadata, which instances share.
	instanceParams := map[string]string{
		dubbourl.KeyWeight: strconv.Itoa(*cmp.Or(inst.Weight, new(registry.DefaultWeight))), dubbourl.KeyTag: l.Tag,
		dubbourl.KeyTimestamp: strconv.FormatInt(inst.Started.UnixMilli(), 10), dubbourl.KeyZone: strings.TrimSpace(inst.Metadata[dubbourl.KeyZone]),
		dubbourl.KeyRegisterMode: dubbourl.AdaptiveMode,
	}
	maps.DeleteFunc(instanceParams, isUnset)
	nodes := map[string][]byte{}
	doc := metadataDocument{App: l.Application, Services: map[string]export{}}
	for iface, service := range interfaces {
		e := l.newExport(iface, inst.Methods[service])
		e.Path = service
		adapted := adaptations[iface]
		params := maps.Clone(e.Params)
		maps.Copy(params, instanceParams)
		changes := adapted.getChanges(&dubbourl.Provider{
			Protocol: registry.ProtocolGRPC, Address: address, Path: service, Params: params,
			Application: l.Application, Group: l.Group, Version: l.Version,
		}, iface)
		maps.Copy(params, changes)
		maps.Copy(e.Params, changes) // They override the instance's parameters, for this interface only.
		if !adapted.interfaceLevelOnly {
			doc.Services[dubbourl.FormatServiceKey(l.Group, iface, l.Version)+":"+dubbourl.Triple] = e
		}
		url := dubbourl.URL{Scheme: dubbourl.Triple, Host: host, Port: port, Path: service, Params: params}
		name := url.Encode()
		if _, err := dubbourl.DecodeProvider(name); err != nil {
			return registry.NodeSet{}, fmt.Errorf("dubbo: %w", err)
		}
		nodes[l.getCategoryPath(iface, "providers")+"/"+name] = nil
	}
	if len(doc.Services) == 0 {
		return registry.NodeSet{Nodes: nodes}, nil
	}
	// Consumers cache metadata by revision alone, so the application's name is hashed too.
	sum := sha256.Sum256(marshalDocument(doc))
	doc.Revision = hex.EncodeToString(sum[:16])
	nodes[l.getApplicationPath(l.Application)+"/"+address] = l.encodeServiceInstance(address, doc.Revision, instanceParams, inst.Started)

	prepare := func(ctx context.Context, z *zoo.Client) error { return l.writePersistentNodes(ctx, z, doc) }
	return registry.NodeSet{Nodes: nodes, Prepare: prepare}, nil
}

// getInterfaces returns the instance's gRPC services, by the interfaces that they provide.
// One with a java_package also keeps its protobuf name, for callers that know only that.
func (l Layout) getInterfaces(inst registry.Instance) map[string]string {
	services := slices.Collect(maps.Keys(inst.Methods))
	if len(services) == 0 {
		services = []string{inst.Service}
	}
	if l.Interface != "" {
		return map[string]string{l.Interface: services[0]}
	}
	interfaces := map[string]string{}
	for _, service := range slices.Sorted(slices.Values(services)) {
		interfaces[findJavaName(service)] = service
	}
	for _, service := range services {
		interfaces[service] = service
	}
	return interfaces
}

// findJavaName returns the name of the interface that Dubbo's compiler generates for a gRPC service.
func findJavaName(service string) string {
	descriptor, err := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(service))
	if err != nil {
		return service
	}
	options, _ := descriptor.ParentFile().Options().(*descriptorpb.FileOptions)
	if options.GetJavaPackage() == "" {
		return service
	}
	return options.GetJavaPackage() + "." + string(descriptor.Name())
}

func isUnset(_, value string) bool { return value == "" }

func marshalDocument[T metadataDocument | instanceDocument | []endpoint](doc T) []byte {
	data, _ := json.Marshal(doc) // strings and numbers always encode
	return data
}

func (l Layout) newExport(iface string, methods []string) export {
	params := map[string]string{
		dubbourl.KeyApplication: l.Application, dubbourl.KeyGroup: l.Group, dubbourl.KeyVersion: l.Version,
		dubbourl.KeyWarmUp: strconv.FormatInt(l.WarmUp.Milliseconds(), 10), // Dubbo's default is ten minutes
		"dubbo":            "2.0.2", "dynamic": "true", "interface": iface, "side": dubbourl.SideProvider,
		"methods": strings.Join(slices.Sorted(slices.Values(methods)), ","),
	}
	maps.DeleteFunc(params, isUnset)
	return export{Name: iface, Group: l.Group, Version: l.Version, Protocol: dubbourl.Triple, Path: iface, Params: params}
}

func (l Layout) encodeServiceInstance(address, revision string, params map[string]string, started time.Time) []byte {
	host, portText := dubbourl.SplitAddress(address)
	port := int(dubbourl.ParseNumber(portText, 0))
	params = maps.Clone(params)
	params[keyRevision], params[keyStorage] = revision, remoteStorage
	params[keyEndpoints] = string(marshalDocument([]endpoint{{Port: port, Protocol: dubbourl.Triple}}))
	return marshalDocument(instanceDocument{
		Name: l.Application, ID: address, Address: host, Port: port, Registered: started.UnixMilli(), ServiceType: "DYNAMIC",
		Payload: payload{Class: payloadClass, ID: address, Name: l.Application, Metadata: params},
	})
}
