# Rules, and the ports of the providers that a Java consumer called under each.
# Observed with Dubbo 3.3.8-SNAPSHOT (commit 2e7f28f) on Apache ZooKeeper 3.8, at 60 calls for each entry.
# The consumer is the application "front" at 10.77.0.1, with the parameter region=west.
# It calls greeter.Greeter, version 1.0.0. Without ports, its calls failed.
providers:
  - {host: '10.77.0.1', port: 23411, application: greeter-java, parameters: {region: east, env: prod}}
  - {host: '10.77.0.1', port: 23412, application: greeter-java, parameters: {region: west, env: prod}}
  - {host: '10.77.0.2', port: 23413, application: greeter-java, parameters: {region: east, env: gray}}
  - {host: '10.77.0.1', port: 23414, application: greeter-java, parameters: {region: west, dubbo.tag: blue}}
  - {host: '10.77.0.1', port: 23415, application: greeter-other, parameters: {}}
cases:
  - name: no rule
    calls:
      - {method: SayHello, ports: [23411, 23412, 23413, 23415]}
      - {method: SayHello, headers: {dubbo.tag: blue}, ports: [23414]}
      - {method: SayHello, headers: {dubbo.tag: absent}, ports: [23411, 23412, 23413, 23415]}
      - {method: SayHello, headers: {dubbo.tag: absent, dubbo.force.tag: true}, ports: []}
      - {method: SayHello, headers: {dubbo.tag: '*'}, ports: [23411, 23412, 23413, 23414, 23415]}
  - name: port
    rules:
      'greeter.Greeter:1.0.0:.condition-router': |
        configVersion: v3.0
        scope: service
        key: 'greeter.Greeter:1.0.0:'
        enabled: true
        force: false
        conditions:
          - '=> port=23411'
    calls:
      - {method: SayHello, ports: [23411]}
      - {method: SayHello, headers: {dubbo.tag: blue}, ports: [23414]}
  - name: forced port and a tag
    rules:
      'greeter.Greeter:1.0.0:.condition-router': |
        configVersion: v3.0
        scope: service
        key: 'greeter.Greeter:1.0.0:'
        enabled: true
        force: true
        conditions:
          - '=> port=23411'
    calls:
      - {method: SayHello, ports: [23411]}
      - {method: SayHello, headers: {dubbo.tag: blue}, ports: []}
  - name: negated list
    rules:
      'greeter.Greeter:1.0.0:.condition-router': |
        configVersion: v3.0
        scope: service
        key: 'greeter.Greeter:1.0.0:'
        enabled: true
        force: false
        conditions:
          - '=> port != 23411,23415'
    calls:
      - {method: SayHello, ports: [23412, 23413]}
  - name: port range
    rules:
      'greeter.Greeter:1.0.0:.condition-router': |
        configVersion: v3.0
        scope: service
        key: 'greeter.Greeter:1.0.0:'
        enabled: true
        force: false
        conditions:
          - '=> port=23412~23414'
    calls:
      - {method: SayHello, ports: [23412, 23413]}
      - {method: SayHello, headers: {dubbo.tag: '*'}, ports: [23412, 23413, 23414]}
  - name: host
    rules:
      'greeter.Greeter:1.0.0:.condition-router': |
        configVersion: v3.0
        scope: service
        key: 'greeter.Greeter:1.0.0:'
        enabled: true
        force: false
        conditions:
          - '=> host = 10.77.0.2'
    calls:
      - {method: SayHello, ports: [23413]}
  - name: host wildcard with an exception
    rules:
      'greeter.Greeter:1.0.0:.condition-router': |
        configVersion: v3.0
        scope: service
        key: 'greeter.Greeter:1.0.0:'
        enabled: true
        force: false
        conditions:
          - '=> host = 10.77.* & host != *.2'
    calls:
      - {method: SayHello, ports: [23411, 23412, 23415]}
  - name: address
    rules:
      'greeter.Greeter:1.0.0:.condition-router': |
        configVersion: v3.0
        scope: service
        key: 'greeter.Greeter:1.0.0:'
        enabled: true
        force: false
        conditions:
          - '=> address=10.77.0.1:23412'
    calls:
      - {method: SayHello, ports: [23412]}
  - name: method
    rules:
      'greeter.Greeter:1.0.0:.condition-router': |
        configVersion: v3.0
        scope: service
        key: 'greeter.Greeter:1.0.0:'
        enabled: true
        force: false
        conditions:
          - 'method=FindUser => port=23412'
    calls:
      - {method: SayHello, ports: [23411, 23412, 23413, 23415]}
      - {method: FindUser, ports: [23412]}
  - name: method in lower camel case
    rules:
      'greeter.Greeter:1.0.0:.condition-router': |
        configVersion: v3.0
        scope: service
        key: 'greeter.Greeter:1.0.0:'
        enabled: true
        force: false
        conditions:
          - 'method=findUser => port=23412'
    calls:
      - {method: SayHello, ports: [23411, 23412, 23413, 23415]}
      - {method: FindUser, ports: [23411, 23412, 23413, 23415]}
  - name: method wildcard and negation
    rules:
      'greeter.Greeter:1.0.0:.condition-router': |
        configVersion: v3.0
        scope: service
        key: 'greeter.Greeter:1.0.0:'
        enabled: true
        force: false
        conditions:
          - 'method=*User => region=east'
          - 'method!=*User => region=west'
    calls:
      - {method: SayHello, ports: [23412]}
      - {method: FindUser, ports: [23411, 23413]}
  - name: negated parameter that one provider lacks
    rules:
      'greeter.Greeter:1.0.0:.condition-router': |
        configVersion: v3.0
        scope: service
        key: 'greeter.Greeter:1.0.0:'
        enabled: true
        force: false
        conditions:
          - '=> region != east'
    calls:
      - {method: SayHello, ports: [23412]}
  - name: two parameters
    rules:
      'greeter.Greeter:1.0.0:.condition-router': |
        configVersion: v3.0
        scope: service
        key: 'greeter.Greeter:1.0.0:'
        enabled: true
        force: false
        conditions:
          - '=> region=east & env=prod'
    calls:
      - {method: SayHello, ports: [23411]}
  - name: reference to a consumer parameter
    rules:
      'greeter.Greeter:1.0.0:.condition-router': |
        configVersion: v3.0
        scope: service
        key: 'greeter.Greeter:1.0.0:'
        enabled: true
        force: false
        conditions:
          - '=> region=$region'
    calls:
      - {method: SayHello, ports: [23412]}
  - name: reference to the consumer host
    rules:
      'greeter.Greeter:1.0.0:.condition-router': |
        configVersion: v3.0
        scope: service
        key: 'greeter.Greeter:1.0.0:'
        enabled: true
        force: false
        conditions:
          - '=> host=$host'
    calls:
      - {method: SayHello, ports: [23411, 23412, 23415]}
  - name: consumer parameter
    rules:
      'greeter.Greeter:1.0.0:.condition-router': |
        configVersion: v3.0
        scope: service
        key: 'greeter.Greeter:1.0.0:'
        enabled: true
        force: false
        conditions:
          - 'region=west => env=prod'
          - 'region=east => env=gray'
    calls:
      - {method: SayHello, ports: [23411, 23412]}
  - name: consumer host
    rules:
      'greeter.Greeter:1.0.0:.condition-router': |
        configVersion: v3.0
        scope: service
        key: 'greeter.Greeter:1.0.0:'
        enabled: true
        force: false
        conditions:
          - 'host=10.77.0.1 => port=23412'
          - 'host=10.77.0.9 =>'
    calls:
      - {method: SayHello, ports: [23412]}
  - name: consumer application with prefixes
    rules:
      'greeter.Greeter:1.0.0:.condition-router': |
        configVersion: v3.0
        scope: service
        key: 'greeter.Greeter:1.0.0:'
        enabled: true
        force: false
        conditions:
          - 'consumer.application=front => provider.port=23413'
    calls:
      - {method: SayHello, ports: [23413]}
  - name: consumer version and interface
    rules:
      'greeter.Greeter:1.0.0:.condition-router': |
        configVersion: v3.0
        scope: service
        key: 'greeter.Greeter:1.0.0:'
        enabled: true
        force: false
        conditions:
          - 'version=1.0.0 & interface=greeter.* => port=23413'
    calls:
      - {method: SayHello, ports: [23413]}
  - name: provider application
    rules:
      'greeter.Greeter:1.0.0:.condition-router': |
        configVersion: v3.0
        scope: service
        key: 'greeter.Greeter:1.0.0:'
        enabled: true
        force: false
        conditions:
          - '=> application=greeter-other'
    calls:
      - {method: SayHello, ports: [23415]}
  - name: provider protocol and version
    rules:
      'greeter.Greeter:1.0.0:.condition-router': |
        configVersion: v3.0
        scope: service
        key: 'greeter.Greeter:1.0.0:'
        enabled: true
        force: true
        conditions:
          - '=> protocol=tri & version=1.0.0'
    calls:
      - {method: SayHello, ports: [23411, 23412, 23413, 23415]}
  - name: blocked method
    rules:
      'greeter.Greeter:1.0.0:.condition-router': |
        configVersion: v3.0
        scope: service
        key: 'greeter.Greeter:1.0.0:'
        enabled: true
        force: false
        conditions:
          - 'method=*User =>'
    calls:
      - {method: SayHello, ports: [23411, 23412, 23413, 23415]}
      - {method: FindUser, ports: []}
  - name: allow list
    rules:
      'greeter.Greeter:1.0.0:.condition-router': |
        configVersion: v3.0
        scope: service
        key: 'greeter.Greeter:1.0.0:'
        enabled: true
        force: false
        conditions:
          - 'application != shop,cart => false'
    calls:
      - {method: SayHello, ports: []}
  - name: no match
    rules:
      'greeter.Greeter:1.0.0:.condition-router': |
        configVersion: v3.0
        scope: service
        key: 'greeter.Greeter:1.0.0:'
        enabled: true
        force: false
        conditions:
          - '=> region=north'
    calls:
      - {method: SayHello, ports: [23411, 23412, 23413, 23415]}
  - name: no match with force
    rules:
      'greeter.Greeter:1.0.0:.condition-router': |
        configVersion: v3.0
        scope: service
        key: 'greeter.Greeter:1.0.0:'
        enabled: true
        force: true
        conditions:
          - '=> region=north'
    calls:
      - {method: SayHello, ports: []}
  - name: disabled rule
    rules:
      'greeter.Greeter:1.0.0:.condition-router': |
        configVersion: v3.0
        scope: service
        key: 'greeter.Greeter:1.0.0:'
        enabled: false
        force: false
        conditions:
          - '=> port=23411'
    calls:
      - {method: SayHello, ports: [23411, 23412, 23413, 23415]}
  - name: conditions in sequence
    rules:
      'greeter.Greeter:1.0.0:.condition-router': |
        configVersion: v3.0
        scope: service
        key: 'greeter.Greeter:1.0.0:'
        enabled: true
        force: false
        conditions:
          - '=> region=east'
          - '=> region=west'
          - '=> env=gray'
    calls:
      - {method: SayHello, ports: [23413]}
  - name: without an arrow
    rules:
      'greeter.Greeter:1.0.0:.condition-router': |
        configVersion: v3.0
        scope: service
        key: 'greeter.Greeter:1.0.0:'
        enabled: true
        force: false
        conditions:
          - 'env=prod'
    calls:
      - {method: SayHello, ports: [23411, 23412]}
  - name: attachment
    rules:
      'greeter.Greeter:1.0.0:.condition-router': |
        configVersion: v3.0
        scope: service
        key: 'greeter.Greeter:1.0.0:'
        enabled: true
        force: false
        conditions:
          - 'attachments[user]=vip* => port=23411'
          - 'attachments[user]!=vip* => port=23412'
          - 'attachments[shard]=1~10 => port=23413'
    calls:
      - {method: SayHello, ports: [23411, 23412, 23413, 23415]}
      - {method: SayHello, headers: {user: 'vip7'}, ports: [23411]}
      - {method: SayHello, headers: {user: bob}, ports: [23412]}
      - {method: SayHello, headers: {shard: '10'}, ports: [23413]}
      - {method: SayHello, headers: {shard: '11'}, ports: [23411, 23412, 23413, 23415]}
  - name: rule of another version
    rules:
      'greeter.Greeter::.condition-router': |
        configVersion: v3.0
        scope: service
        key: 'greeter.Greeter::'
        enabled: true
        force: false
        conditions:
          - '=> port=23411'
    calls:
      - {method: SayHello, ports: [23411, 23412, 23413, 23415]}
  - name: consumer application scope
    rules:
      'front.condition-router': |
        configVersion: v3.0
        scope: application
        key: 'front'
        enabled: true
        force: false
        conditions:
          - '=> env=prod'
    calls:
      - {method: SayHello, ports: [23411, 23412]}
  - name: provider application scope
    rules:
      'greeter-java.condition-router': |
        configVersion: v3.0
        scope: application
        key: 'greeter-java'
        enabled: true
        force: false
        conditions:
          - '=> port=23412,23415'
    calls:
      - {method: SayHello, ports: [23412, 23415]}
  - name: scope of another application
    rules:
      'shop.condition-router': |
        configVersion: v3.0
        scope: application
        key: 'shop'
        enabled: true
        force: false
        conditions:
          - '=> port=23411'
    calls:
      - {method: SayHello, ports: [23411, 23412, 23413, 23415]}
  - name: service scope before application scope
    rules:
      'greeter.Greeter:1.0.0:.condition-router': |
        configVersion: v3.0
        scope: service
        key: 'greeter.Greeter:1.0.0:'
        enabled: true
        force: false
        conditions:
          - '=> region=east'
      'front.condition-router': |
        configVersion: v3.0
        scope: application
        key: 'front'
        enabled: true
        force: false
        conditions:
          - '=> port=23412,23413'
    calls:
      - {method: SayHello, ports: [23413]}
  - name: weighted destinations
    rules:
      'greeter.Greeter:1.0.0:.condition-router': |
        configVersion: v3.1
        scope: service
        key: 'greeter.Greeter:1.0.0:'
        force: false
        conditions:
          - from: {match: method=*User}
            to: [{match: port=23411, weight: 60}, {match: region=north, weight: 50}, {match: env=gray, weight: 40}]
    calls:
      - {method: SayHello, ports: [23411, 23412, 23413, 23415]}
      - {method: FindUser, ports: [23411, 23413]}
  - name: forced destination without a match
    rules:
      'greeter.Greeter:1.0.0:.condition-router': |
        configVersion: v3.1
        scope: service
        key: 'greeter.Greeter:1.0.0:'
        force: true
        conditions:
          - to: [{match: region=north}]
    calls:
      - {method: SayHello, ports: []}
  - name: tag address across applications
    rules:
      'greeter-java.tag-router': |
        configVersion: v3.0
        key: greeter-java
        enabled: true
        force: true
        tags: [{name: canary, addresses: ['10.77.0.1:23415']}]
    calls:
      - {method: SayHello, ports: [23411, 23412, 23413]}
      - {method: SayHello, headers: {dubbo.tag: canary}, ports: [23415]}
      - {method: SayHello, headers: {dubbo.tag: blue}, ports: [23414]}
      - {method: SayHello, headers: {dubbo.tag: 'canary|x'}, ports: [23415]}
  - name: provider in two tags
    rules:
      'greeter-java.tag-router': |
        configVersion: v3.0
        key: greeter-java
        enabled: true
        force: false
        tags: [{name: a, addresses: ['10.77.0.1:23411', '10.77.0.1:23414']}, {name: b, addresses: ['10.77.0.1:23411']}]
    calls:
      - {method: SayHello, ports: [23412, 23413, 23415]}
      - {method: SayHello, headers: {dubbo.tag: a}, ports: [23411, 23414]}
      - {method: SayHello, headers: {dubbo.tag: b}, ports: [23411]}
      - {method: SayHello, headers: {dubbo.tag: blue}, ports: [23414]}
  - name: defined tag replaces a static tag
    rules:
      'greeter-java.tag-router': |
        configVersion: v3.0
        key: greeter-java
        enabled: true
        force: false
        tags: [{name: blue, addresses: ['10.77.0.2']}]
    calls:
      - {method: SayHello, ports: [23411, 23412, 23415]}
      - {method: SayHello, headers: {dubbo.tag: blue}, ports: [23413]}
  - name: tag match
    rules:
      'greeter-java.tag-router': |
        configVersion: v3.0
        key: greeter-java
        enabled: true
        force: true
        tags: [{name: gray, match: [{key: env, value: {exact: gray}}]}, {name: none, match: [{key: env, value: {exact: test}}]}]
    calls:
      - {method: SayHello, ports: [23411, 23412, 23415]}
      - {method: SayHello, headers: {dubbo.tag: gray}, ports: [23413]}
      - {method: SayHello, headers: {dubbo.tag: none}, ports: [23411, 23412, 23415]}
  - name: tag match before v3.0
    rules:
      'greeter-java.tag-router': |
        configVersion: v2.7
        key: greeter-java
        enabled: true
        force: false
        tags: [{name: gray, match: [{key: env, value: {exact: gray}}]}]
    calls:
      - {method: SayHello, ports: [23411, 23412, 23413, 23415]}
      - {method: SayHello, headers: {dubbo.tag: gray}, ports: [23411, 23412, 23413, 23415]}
  - name: forced tag without a provider
    rules:
      'greeter-java.tag-router': |
        configVersion: v3.0
        key: greeter-java
        enabled: true
        force: true
        tags: [{name: gone, addresses: ['10.77.0.9:1']}]
    calls:
      - {method: SayHello, ports: [23411, 23412, 23413, 23415]}
      - {method: SayHello, headers: {dubbo.tag: gone}, ports: []}
  - name: tag and condition
    rules:
      'greeter-java.tag-router': |
        configVersion: v3.0
        key: greeter-java
        enabled: true
        force: false
        tags: [{name: a, addresses: ['10.77.0.1:23411', '10.77.0.1:23412']}]
      'greeter.Greeter:1.0.0:.condition-router': |
        configVersion: v3.0
        scope: service
        key: 'greeter.Greeter:1.0.0:'
        enabled: true
        force: false
        conditions:
          - '=> region=west'
    calls:
      - {method: SayHello, ports: [23413, 23415]}
      - {method: SayHello, headers: {dubbo.tag: a}, ports: [23412]}
  - name: override by provider address
    rules:
      'greeter.Greeter:1.0.0:.configurators': |
        configVersion: v3.0
        scope: service
        key: 'greeter.Greeter:1.0.0'
        enabled: true
        configs:
          - {side: consumer, providerAddresses: ['10.77.0.1:23411'], parameters: {disabled: true}}
    calls:
      - {method: SayHello, ports: [23412, 23413, 23415]}
  - name: override by consumer address
    rules:
      'greeter.Greeter:1.0.0:.configurators': |
        configVersion: v3.0
        scope: service
        key: 'greeter.Greeter:1.0.0'
        enabled: true
        configs:
          - {side: consumer, addresses: ['10.77.0.1'], providerAddresses: ['10.77.0.1:23411'], parameters: {disabled: true}}
          - {side: consumer, addresses: ['10.77.0.9'], providerAddresses: ['10.77.0.1:23412'], parameters: {disabled: true}}
    calls:
      - {method: SayHello, ports: [23412, 23413, 23415]}
  - name: override matching a parameter
    rules:
      'greeter.Greeter:1.0.0:.configurators': |
        configVersion: v3.0
        scope: service
        key: 'greeter.Greeter:1.0.0'
        enabled: true
        configs:
          - {side: consumer, match: {param: [{key: env, value: {exact: prod}}]}, parameters: {disabled: true}}
    calls:
      - {method: SayHello, ports: [23413, 23415]}
  - name: override matching a provider address
    rules:
      'greeter.Greeter:1.0.0:.configurators': |
        configVersion: v3.0
        scope: service
        key: 'greeter.Greeter:1.0.0'
        enabled: true
        configs:
          - {side: consumer, match: {providerAddress: {wildcard: '10.77.0.2:*'}}, parameters: {disabled: true}}
    calls:
      - {method: SayHello, ports: [23411, 23412, 23415]}
  - name: override matching a service and a network
    rules:
      'front.configurators': |
        configVersion: v3.0
        scope: application
        key: 'front'
        enabled: true
        configs:
          - {side: consumer, match: {address: {cird: 10.77.0.0/24}, service: {oneof: [{prefix: greeter.}]}, providerAddress: {exact: '10.77.0.1:23412'}}, parameters: {disabled: true}}
    calls:
      - {method: SayHello, ports: [23411, 23413, 23415]}
  - name: override matching the consumer application
    rules:
      'greeter.Greeter:1.0.0:.configurators': |
        configVersion: v3.0
        scope: service
        key: 'greeter.Greeter:1.0.0'
        enabled: true
        configs:
          - {side: consumer, match: {app: {oneof: [{exact: front}]}, providerAddress: {exact: '10.77.0.1:23412'}}, parameters: {disabled: true}}
    calls:
      - {method: SayHello, ports: [23411, 23413, 23415]}
  - name: override matching the provider application
    rules:
      'greeter.Greeter:1.0.0:.configurators': |
        configVersion: v3.0
        scope: service
        key: 'greeter.Greeter:1.0.0'
        enabled: true
        configs:
          - {side: consumer, match: {app: {oneof: [{exact: greeter-other}]}}, parameters: {disabled: true}}
    calls:
      - {method: SayHello, ports: [23411, 23412, 23413, 23415]}
  - name: override with match before v3.0
    rules:
      'greeter.Greeter:1.0.0:.configurators': |
        configVersion: v2.7
        scope: service
        key: 'greeter.Greeter:1.0.0'
        enabled: true
        configs:
          - {side: consumer, providerAddresses: ['10.77.0.1:23411'], match: {param: [{key: env, value: {exact: test}}]}, parameters: {disabled: true}}
    calls:
      - {method: SayHello, ports: [23412, 23413, 23415]}
  - name: provider-side override
    rules:
      'greeter.Greeter:1.0.0:.configurators': |
        configVersion: v3.0
        scope: service
        key: 'greeter.Greeter:1.0.0'
        enabled: true
        configs:
          - {side: provider, addresses: ['10.77.0.1:23411'], parameters: {disabled: true}}
    calls:
      - {method: SayHello, ports: [23412, 23413, 23415]}
  - name: provider-side override matching a parameter
    rules:
      'greeter-java.configurators': |
        configVersion: v3.0
        scope: application
        key: 'greeter-java'
        enabled: true
        configs:
          - {side: provider, match: {param: [{key: region, value: {regex: 'ea.*'}}, {key: env, value: {prefix: pr}}]}, parameters: {disabled: true}}
    calls:
      - {method: SayHello, ports: [23412, 23413, 23415]}
