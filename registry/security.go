package registry

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/usherlb/usher/zoo"
)

// Security names the files that secure the connection to ZooKeeper. The zero
// value is plain text without credentials. Printing one shows no secret.
type Security struct {
	// AuthFile holds digest credentials, as user:password.
	AuthFile string
	// OperatorsFile lists the identities that may change this program's nodes, one per line; see zoo.ParseIdentity.
	OperatorsFile string
	// TLS enables TLS. Setting any of the four fields below also enables it.
	TLS bool
	// CAFile holds the PEM certificates of the CAs that sign the servers' certificates. The default is the system's roots.
	CAFile string
	// CertFile and KeyFile hold, in PEM, the client's certificate for mutual TLS.
	// They are read again for each connection.
	CertFile, KeyFile string
	// ServerName is the name that the servers' certificates must have. The default is each one's host.
	ServerName string

	// The secrets from the environment. They are functions so that fmt cannot print them.
	auth, operators func() string
}

// SecurityFromEnv reads USHER_ZK_AUTH or USHER_ZK_AUTH_FILE, USHER_ZK_OPERATORS
// or USHER_ZK_OPERATORS_FILE, USHER_ZK_TLS, USHER_ZK_CA_FILE, USHER_ZK_CERT_FILE,
// USHER_ZK_KEY_FILE and USHER_ZK_SERVER_NAME. It opens no file.
func SecurityFromEnv() (Security, error) {
	env := func(name string) string { return trimText(os.Getenv("USHER_ZK_" + name)) }
	s := Security{
		AuthFile: env("AUTH_FILE"), OperatorsFile: env("OPERATORS_FILE"),
		CAFile: env("CA_FILE"), CertFile: env("CERT_FILE"), KeyFile: env("KEY_FILE"), ServerName: env("SERVER_NAME"),
	}
	for name, field := range map[string]*func() string{"AUTH": &s.auth, "OPERATORS": &s.operators} {
		if value := env(name); value != "" {
			if env(name+"_FILE") != "" {
				return Security{}, fmt.Errorf("USHER_ZK_%s and USHER_ZK_%[1]s_FILE are both set; keep one", name)
			}
			*field = func() string { return value }
		}
	}
	var err error
	s.TLS, err = strconv.ParseBool(strings.ToLower(cmp.Or(env("TLS"), "false")))
	if err != nil {
		return Security{}, fmt.Errorf("USHER_ZK_TLS is %.20q, not true or false", env("TLS"))
	}
	return s, nil
}

// Or returns s with its unset fields taken from fallback. TLS is enabled if either enables it.
func (s Security) Or(fallback Security) Security {
	if s.AuthFile == "" && s.auth == nil {
		s.AuthFile, s.auth = fallback.AuthFile, fallback.auth
	}
	if s.OperatorsFile == "" && s.operators == nil {
		s.OperatorsFile, s.operators = fallback.OperatorsFile, fallback.operators
	}
	s.TLS = s.TLS || fallback.TLS
	s.CAFile, s.ServerName = cmp.Or(s.CAFile, fallback.CAFile), cmp.Or(s.ServerName, fallback.ServerName)
	s.CertFile, s.KeyFile = cmp.Or(s.CertFile, fallback.CertFile), cmp.Or(s.KeyFile, fallback.KeyFile)
	return s
}

// Load reads the files, and returns a configuration with Digest, Operators and TLS set.
func (s Security) Load() (zoo.Config, error) {
	var cfg zoo.Config
	var err error
	cfg.Digest, err = parseSecret("USHER_ZK_AUTH", s.auth, s.AuthFile, parseDigest)
	if err != nil {
		return zoo.Config{}, fmt.Errorf("ZooKeeper credentials: %w", err)
	}
	cfg.Operators, err = parseSecret("USHER_ZK_OPERATORS", s.operators, s.OperatorsFile, parseOperators)
	if err != nil {
		return zoo.Config{}, fmt.Errorf("ZooKeeper operators: %w", err)
	}
	cfg.TLS, err = s.loadTLS()
	if err != nil {
		return zoo.Config{}, fmt.Errorf("TLS to ZooKeeper: %w", err)
	}
	return cfg, nil
}

// WithSecurity takes credentials, operators and TLS from s, and none from the environment.
func WithSecurity(s Security) Option {
	return func(o *options) { o.security = func() (Security, error) { return s, nil } }
}

// WithDigest authenticates to ZooKeeper with d. It overrides the environment and WithSecurity.
func WithDigest(d zoo.Digest) Option {
	return func(o *options) { o.zoo.Digest = d }
}

// WithOperators lets these identities change this program's services and
// instances. It overrides the environment and WithSecurity.
func WithOperators(operators ...zoo.Identity) Option {
	return func(o *options) { o.zoo.Operators = operators }
}

// WithTLS connects to ZooKeeper with config. It overrides the environment and WithSecurity.
func WithTLS(config *tls.Config) Option {
	return func(o *options) { o.zoo.TLS = config }
}

// loadSecurity fills in what no option has set.
func (o *options) loadSecurity() error {
	s, err := o.security()
	if err != nil {
		return err
	}
	loaded, err := s.Load()
	if err != nil {
		return err
	}
	if o.zoo.Digest.IsZero() {
		o.zoo.Digest = loaded.Digest
	}
	if len(o.zoo.Operators) == 0 {
		o.zoo.Operators = loaded.Operators
	}
	o.zoo.TLS = cmp.Or(o.zoo.TLS, loaded.TLS)
	return nil
}
