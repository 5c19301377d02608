package xds

import "encoding/json"

// ClientTLS names the files with which a client connects to a server that has TLS.
type ClientTLS struct {
	CAFile   string `json:"ca_certificate_file,omitempty"`
	CertFile string `json:"certificate_file,omitempty"`
	KeyFile  string `json:"private_key_file,omitempty"`
}

// FormatBootstrap returns a client's bootstrap document for the server at address. zone may be empty, and clientTLS nil.
func FormatBootstrap(address, zone string, clientTLS *ClientTLS) ([]byte, error) {
	type channelCredentials struct {
		Type   string     `json:"type"`
		Config *ClientTLS `json:"config,omitempty"`
	}
	type server struct {
		URI         string               `json:"server_uri"`
		Credentials []channelCredentials `json:"channel_creds"`
		Features    []string             `json:"server_features"`
	}
	var document struct {
		Servers []server `json:"xds_servers"`
		Node    struct {
			ID       string   `json:"id"`
			Locality struct { // grpc-js fails without it.
				Zone string `json:"zone,omitempty"`
			} `json:"locality"`
		} `json:"node"`
	}
	channel := channelCredentials{Type: "insecure"}
	if clientTLS != nil {
		channel = channelCredentials{Type: "tls", Config: clientTLS}
	}
	document.Servers = []server{{address, []channelCredentials{channel}, []string{"xds_v3", "ignore_resource_deletion"}}}
	document.Node.ID, document.Node.Locality.Zone = "usher-client", zone
	return json.Marshal(document)
}
