package curator

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/usherlb/usher/registry"
)

// document is Curator's ServiceInstance.
type document struct {
	Name    string `json:"name"`
	ID      string `json:"id"`
	Address string `json:"address"`
	Port    *int   `json:"port"`
	SSLPort *int   `json:"sslPort"`
	// Payload may be any value. Java readers fail on an object of a class that they do not expect.
	Payload     json.RawMessage `json:"payload"`
	Registered  int64           `json:"registrationTimeUTC"`
	ServiceType string          `json:"serviceType"`
	URISpec     uriSpec         `json:"uriSpec"`
	// Enabled is only read: absent means true.
	Enabled *bool `json:"enabled,omitempty"`
}

// uriSpec is a template, such as "{scheme}://{address}:{port}", split into parts.
type uriSpec struct {
	Parts []uriPart `json:"parts"`
}

type uriPart struct {
	Value    string `json:"value"`
	Variable bool   `json:"variable"`
}

func newURISpec(start ...uriPart) uriSpec {
	return uriSpec{append(start, uriPart{"address", true}, uriPart{":", false}, uriPart{"port", true})}
}

// getProtocol returns the protocol of the template's literal scheme, or "" if it has none.
func (u uriSpec) getProtocol() string {
	if len(u.Parts) == 0 || u.Parts[0].Variable {
		return ""
	}
	scheme, _, found := strings.Cut(normalizeKeyword(u.Parts[0].Value), "://")
	if !found {
		return ""
	}
	if plain := strings.TrimSuffix(scheme, "s"); slices.Contains(protocols, plain) {
		return plain
	}
	return scheme
}

// decode parses an untrusted document. The registry validates the result.
func (l Layout) decode(data []byte) (registry.Instance, error) {
	var doc document
	if err := json.Unmarshal(data, &doc); err != nil {
		return registry.Instance{}, fmt.Errorf("not a Curator instance: %w", err)
	}
	inst := registry.Instance{Protocol: doc.URISpec.getProtocol(), Leaving: doc.Enabled != nil && !*doc.Enabled}
	port, defaultProtocol := cmp.Or(getPortOrZero(doc.Port), getPortOrZero(doc.SSLPort)), registry.ProtocolGRPC
	if l.TLS {
		port = cmp.Or(getPortOrZero(doc.SSLPort), port)
	}

	payload := decodePayload(doc.Payload)
	switch payload.Class {
	case dubboClass:
		return registry.Instance{}, errors.New("an instance of a Dubbo application: read it with the Dubbo layout")
	case springClass:
		defaultProtocol = registry.ProtocolHTTP
	}
	grpcPort, err := payload.applyMetadata(&inst)
	if err != nil {
		return registry.Instance{}, err
	}
	configuredProtocol := normalizeKeyword(l.Protocol)
	prefersWebPort := configuredProtocol != "" && configuredProtocol != registry.ProtocolGRPC && port != 0 && port != grpcPort
	if grpcPort != 0 && !prefersWebPort {
		port, inst.Protocol = grpcPort, registry.ProtocolGRPC
	}
	inst.Protocol = cmp.Or(inst.Protocol, configuredProtocol, defaultProtocol)

	host := strings.Trim(strings.TrimSpace(doc.Address), "[]")
	switch {
	case host == "":
		return registry.Instance{}, errors.New("address is missing")
	case port == 0:
		return registry.Instance{}, errors.New("it has neither a port nor an sslPort")
	}
	inst.Address = net.JoinHostPort(host, strconv.Itoa(port))
	return inst, nil
}

// getPortOrZero returns 0 for the values by which Java programs indicate no port: null, 0 and -1.
func getPortOrZero(port *int) int {
	if port == nil {
		return 0
	}
	return max(*port, 0)
}

func (l Layout) encode(inst registry.Instance) ([]byte, error) {
	host, portText, err := net.SplitHostPort(inst.Address)
	if err != nil {
		return nil, err
	}
	port, err := strconv.Atoi(portText)
	if err != nil {
		return nil, err
	}
	doc := document{
		Name: inst.Service, ID: inst.Address, Address: host, Port: &port,
		Registered: inst.Started.UnixMilli(), ServiceType: "DYNAMIC",
		URISpec: newURISpec(uriPart{inst.Protocol + "://", false}),
	}
	if l.Spring {
		doc.URISpec = newURISpec(uriPart{"scheme", true}, uriPart{"://", false})
		doc.Payload, err = encodeSpringPayload(inst, portText)
		if err != nil {
			return nil, err
		}
	}
	return json.Marshal(doc)
}
