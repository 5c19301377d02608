package curator

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"github.com/usherlb/usher/registry"
)

const (
	springClass = "org.springframework.cloud.zookeeper.discovery.ZookeeperInstance"
	dubboClass  = "org.apache.dubbo.registry.zookeeper.ZookeeperInstance"
)

// Metadata keys that map to fields of registry.Instance instead of labels.
const (
	statusKey      = "instance_status"
	grpcPortKey    = "gRPC_port" // of the grpc-spring starter
	oldGRPCPortKey = "gRPC.port"
	protocolKey    = "usher.protocol"
	routesKey      = "usher.routes"
	// weightKey differs from Spring's "weight", which has another scale, with a default of 1.
	weightKey = "usher.weight"
)

var reservedKeys = []string{statusKey, grpcPortKey, oldGRPCPortKey, protocolKey, routesKey, weightKey}

// payload is Spring Cloud's ZookeeperInstance.
type payload struct {
	Class    string                   `json:"@class"`
	ID       string                   `json:"id"`
	Name     string                   `json:"name"`
	Metadata map[string]lenientString `json:"metadata"`
}

// lenientString decodes from a JSON string, or else holds the raw JSON of the value.
type lenientString string

func (t *lenientString) UnmarshalJSON(data []byte) error {
	if err := json.Unmarshal(data, (*string)(t)); err != nil {
		*t = lenientString(data)
	}
	return nil
}

// decodePayload returns the fields of data that match Spring's payload.
func decodePayload(data json.RawMessage) (p payload) {
	_ = json.Unmarshal(data, &p) // an application-defined payload is not an error
	return p
}

// applyMetadata copies the metadata to the fields of inst, and returns its gRPC port, or 0.
func (p payload) applyMetadata(inst *registry.Instance) (grpcPort int, err error) {
	if len(p.Metadata) == 0 {
		return 0, nil
	}
	get := func(key string) string { return strings.TrimSpace(string(p.Metadata[key])) }
	if value := cmp.Or(get(grpcPortKey), get(oldGRPCPortKey)); value != "" {
		grpcPort, err = strconv.Atoi(value)
		if err != nil {
			return 0, fmt.Errorf("gRPC port %.40q is not a number", value)
		}
	}
	if value := get(weightKey); value != "" {
		weight, err := strconv.Atoi(value)
		if err != nil {
			return 0, fmt.Errorf("%s %.40q is not a number", weightKey, value)
		}
		inst.Weight = &weight
	}
	if status := get(statusKey); status != "" && !strings.EqualFold(status, "UP") {
		inst.Leaving = true
	}
	inst.Protocol = cmp.Or(get(protocolKey), inst.Protocol)
	inst.Routes = strings.Fields(get(routesKey))
	inst.Metadata = make(map[string]string, len(p.Metadata))
	for key, value := range p.Metadata {
		inst.Metadata[key] = string(value)
	}
	for _, key := range reservedKeys {
		delete(inst.Metadata, key)
	}
	return getPortOrZero(&grpcPort), nil
}

func encodeSpringPayload(inst registry.Instance, port string) (json.RawMessage, error) {
	for _, key := range reservedKeys {
		if _, isUsed := inst.Metadata[key]; isUsed {
			return nil, fmt.Errorf("metadata %q is reserved in a Spring Cloud instance", key)
		}
	}
	metadata := map[string]lenientString{statusKey: "UP"}
	for key, value := range inst.Metadata {
		metadata[key] = lenientString(value)
	}
	if inst.Protocol == registry.ProtocolGRPC {
		metadata[grpcPortKey] = lenientString(port)
	} else {
		metadata[protocolKey] = lenientString(inst.Protocol)
	}
	if inst.Weight != nil && *inst.Weight != registry.DefaultWeight {
		metadata[weightKey] = lenientString(strconv.Itoa(*inst.Weight))
	}
	if len(inst.Routes) > 0 {
		metadata[routesKey] = lenientString(strings.Join(inst.Routes, " ")) // a route has no space
	}
	return json.Marshal(payload{Class: springClass, ID: inst.Service, Name: inst.Service, Metadata: metadata})
}
