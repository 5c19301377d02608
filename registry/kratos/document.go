package kratos

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"strconv"
	"strings"

	"github.com/usherlb/usher/registry"
)

const (
	weightKey  = "weight"  // in the document's metadata
	versionKey = "version" // in the instance's metadata
)

// document is Kratos's ServiceInstance.
type document struct {
	ID        string            `json:"id"`
	Name      string            `json:"name"`
	Version   string            `json:"version"`
	Metadata  map[string]string `json:"metadata"`
	Endpoints []string          `json:"endpoints"`
}

// schemesByProtocol lists the plaintext URL schemes that a value of Layout.Protocol reads, in order of preference.
var schemesByProtocol = map[string][]string{
	"":                    {registry.ProtocolGRPC, registry.ProtocolHTTP},
	registry.ProtocolGRPC: {registry.ProtocolGRPC},
	registry.ProtocolHTTP: {registry.ProtocolHTTP},
	registry.ProtocolH2C:  {registry.ProtocolHTTP},
}

func (l Layout) encode(inst registry.Instance) ([]byte, error) {
	if inst.Protocol == registry.ProtocolH2C {
		return nil, errors.New("protocol h2c has no endpoint scheme; use grpc or http")
	}
	endpoint := url.URL{Scheme: inst.Protocol, Host: inst.Address}
	if l.TLS {
		endpoint.Scheme += "s"
	}
	metadata := map[string]string{}
	maps.Copy(metadata, inst.Metadata)
	delete(metadata, versionKey)
	metadata[weightKey] = strconv.Itoa(*inst.Weight)
	return json.Marshal(document{
		ID: inst.Address, Name: inst.Service, Version: inst.Metadata[versionKey],
		Metadata: metadata, Endpoints: []string{endpoint.String()},
	})
}

func (l Layout) decode(service string, data []byte) (registry.Instance, error) {
	var doc document
	if err := json.Unmarshal(data, &doc); err != nil {
		return registry.Instance{}, fmt.Errorf("not a Kratos instance: %w", err)
	}
	if doc.Name != service { // Kratos's watcher also skips it.
		return registry.Instance{}, fmt.Errorf("name is %.80q, expected %q", doc.Name, service)
	}
	scheme, address, err := l.selectEndpoint(doc.Endpoints)
	if err != nil {
		return registry.Instance{}, err
	}
	inst := registry.Instance{Address: address, Protocol: cmp.Or(l.getProtocol(), scheme), Metadata: map[string]string{}}
	maps.Copy(inst.Metadata, doc.Metadata)
	if doc.Version != "" {
		inst.Metadata[versionKey] = doc.Version
	}
	// As in Kratos, a weight that is not an integer means the default.
	if weight, err := strconv.Atoi(strings.TrimSpace(doc.Metadata[weightKey])); err == nil {
		inst.Weight = &weight
		delete(inst.Metadata, weightKey)
	}
	return inst, nil
}

// selectEndpoint returns the plaintext form of the scheme, and the address, of the endpoint to call.
func (l Layout) selectEndpoint(endpoints []string) (scheme, address string, err error) {
	type endpointType struct {
		scheme   string
		isSecure bool
	}
	addresses := map[endpointType]string{}
	for _, text := range endpoints {
		endpoint, err := url.Parse(strings.TrimSpace(text))
		if err != nil {
			return "", "", fmt.Errorf("endpoint %.200q is not a URL", text)
		}
		// Older releases of Kratos mark TLS with the parameter isSecure instead of the scheme.
		plainScheme, hasSecureScheme := strings.CutSuffix(endpoint.Scheme, "s")
		key := endpointType{plainScheme, hasSecureScheme || endpoint.Query().Get("isSecure") == "true"}
		addresses[key] = cmp.Or(addresses[key], endpoint.Host)
	}
	schemes := schemesByProtocol[l.getProtocol()]
	for _, scheme := range schemes {
		if address := cmp.Or(addresses[endpointType{scheme, l.TLS}], addresses[endpointType{scheme, !l.TLS}]); address != "" {
			return scheme, address, nil
		}
	}
	return "", "", fmt.Errorf("no %s endpoint among %.200q", strings.Join(schemes, " or "), endpoints)
}
