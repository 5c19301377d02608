package dubbo

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/usherlb/usher/internal/bom"
	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/registry/dubbo/internal/dubbourl"
)

// This file holds the documents of Dubbo 3's application-level discovery.

const (
	payloadClass   = "org.apache.dubbo.registry.zookeeper.ZookeeperInstance"
	keyRevision    = "dubbo.metadata.revision"
	keyStorage     = "dubbo.metadata.storage-type"
	keyEndpoints   = "dubbo.endpoints"
	keyMetadataURL = "dubbo.metadata-service.url-params"
	remoteStorage  = "remote"
)

// instanceDocument is the znode of one running application, in Curator's format.
type instanceDocument struct {
	Name        string  `json:"name"`
	ID          string  `json:"id"`
	Address     string  `json:"address"`
	Port        int     `json:"port"`
	Payload     payload `json:"payload"`
	Registered  int64   `json:"registrationTimeUTC"`
	ServiceType string  `json:"serviceType"`
}

type payload struct {
	Class    string            `json:"@class"`
	ID       string            `json:"id"`
	Name     string            `json:"name"`
	Metadata map[string]string `json:"metadata"`
}

type endpoint struct {
	Port     int    `json:"port"`
	Protocol string `json:"protocol"`
}

// metadataDocument lists the exports of the instances of one revision.
type metadataDocument struct {
	App      string            `json:"app"`
	Revision string            `json:"revision"`
	Services map[string]export `json:"services"`
}

type export struct {
	Name     string            `json:"name"`
	Group    string            `json:"group,omitempty"`
	Version  string            `json:"version,omitempty"`
	Protocol string            `json:"protocol"`
	Port     int               `json:"port,omitempty"`
	Path     string            `json:"path"`
	Params   map[string]string `json:"params"`
}

func decodeMetadata(data []byte) (*metadataDocument, error) {
	var doc metadataDocument
	if err := json.Unmarshal(bom.Trim(data), &doc); err != nil {
		return nil, fmt.Errorf("not a Dubbo metadata document: %w", err)
	}
	return &doc, nil
}

// listExports returns the exports of one interface, sorted by service key.
func (d *metadataDocument) listExports(iface string) []export {
	var exports []export
	for _, key := range slices.Sorted(maps.Keys(d.Services)) {
		if d.Services[key].Name == iface {
			exports = append(exports, d.Services[key])
		}
	}
	return exports
}

// serviceInstance is one running instance of an application.
type serviceInstance struct {
	app, host string
	port      int
	revision  string
	endpoints []endpoint
	params    map[string]string
}

// decodeServiceInstance decodes an instance's znode. It returns nil for an instance that exports nothing.
func decodeServiceInstance(app string, data []byte) (*serviceInstance, error) {
	var doc instanceDocument
	if err := json.Unmarshal(bom.Trim(data), &doc); err != nil {
		return nil, fmt.Errorf("not a Dubbo instance document: %w", err)
	}
	params := doc.Payload.Metadata
	instance := &serviceInstance{app: app, host: strings.Trim(doc.Address, "[] "), port: doc.Port, revision: params[keyRevision], params: params}
	if instance.revision == "" || instance.revision == "0" {
		return nil, nil
	}
	if err := validatePathSegment("revision", instance.revision); err != nil {
		return nil, err
	}
	if text := params[keyEndpoints]; text != "" {
		if err := json.Unmarshal([]byte(text), &instance.endpoints); err != nil {
			return nil, fmt.Errorf("%s: %w", keyEndpoints, err)
		}
	}
	return instance, nil
}

// newProvider returns the provider of the export e on this instance.
func (instance *serviceInstance) newProvider(e export) (*dubbourl.Provider, error) {
	protocol := strings.ToLower(e.Protocol)
	if protocol == "" {
		return nil, errors.New("its metadata names no protocol")
	}
	port := instance.port
	if i := slices.IndexFunc(instance.endpoints, func(entry endpoint) bool { return entry.Protocol == protocol }); i >= 0 {
		port = instance.endpoints[i].Port
	}
	p := &dubbourl.Provider{
		Protocol: protocol, Path: cmp.Or(e.Path, e.Name), Params: e.Params, InstanceParams: instance.params,
		Application: instance.app, Group: e.Group, Version: e.Version, IsApplicationLevel: true,
	}
	return p, p.SetAddress(instance.host, strconv.Itoa(cmp.Or(max(e.Port, 0), port)))
}

// newPlaceholderExport returns the export that is assumed while the instance's metadata is unavailable.
func (instance *serviceInstance) newPlaceholderExport(iface string) export {
	e := export{Name: iface, Protocol: "dubbo", Params: map[string]string{dubbourl.KeyUnknown: "group,version"}}
	for i, entry := range instance.endpoints {
		if i == 0 || entry.Protocol == dubbourl.Triple {
			e.Protocol = entry.Protocol
		}
	}
	return e
}

// getMetadataAddress returns the address of the instance's gRPC metadata service.
func (instance *serviceInstance) getMetadataAddress() (string, error) {
	if instance.params[keyStorage] == remoteStorage {
		return "", errors.New("the instance's metadata storage type is remote")
	}
	var service struct{ Port, Protocol string }
	err := json.Unmarshal([]byte(instance.params[keyMetadataURL]), &service)
	hasTriple := service.Protocol == dubbourl.Triple || slices.ContainsFunc(instance.endpoints, func(entry endpoint) bool { return entry.Protocol == dubbourl.Triple })
	switch {
	case !hasTriple:
		return "", errors.New("the instance has no Triple port, so neither its metadata nor its services can be called")
	case err == nil && service.Protocol != dubbourl.Triple && instance.params["meta-v"] == metadataVersion:
		return "", fmt.Errorf("the instance serves its metadata over %.40q and on no Triple port: set dubbo.application.metadata-service-protocol=tri", service.Protocol)
	case err != nil || service.Protocol != dubbourl.Triple || instance.params["meta-v"] != metadataVersion:
		return "", errors.New("the instance does not serve its metadata over gRPC, which needs Dubbo 3.3")
	}
	return registry.CanonicalAddress(net.JoinHostPort(instance.host, cmp.Or(service.Port, strconv.Itoa(instance.port))))
}
