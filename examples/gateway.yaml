# usher gateway --config examples/gateway.yaml
# Every key is optional. docs/configuration.md describes them all.
listen: 127.0.0.1:8080

routes:
  # Policy alone: it applies to whichever route serves the request.
  - prefix: /admin/
    rate_limit: {per_second: 5}

  # The example servers, found in the registry.
  - prefix: /greeter.Greeter/
    service: greeter
    timeout: 10s

  # Callers that send "x-canary: yes" reach only the instances labelled version=v2.
  - prefix: /greeter.Greeter/
    headers: {x-canary: "yes"}
    service: greeter
    metadata: {version: v2}

  # A program that is not registered. It sees /app/login as /login.
  - prefix: /app/
    service: web
    strip_prefix: true
    rate_limit: {per_second: 50, burst: 100}

services:
  web:
    protocol: http
    backends:
      - 127.0.0.1:3000
      - 127.0.0.1:3001

# tls:
#   certificates:
#     - cert: certs/example.com.pem
#       key: certs/example.com.key

limits:
  drain_timeout: 20s
