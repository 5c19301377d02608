package org.springframework.cloud.zookeeper.discovery;

import java.util.Map;

/** Stands in for Spring Cloud's payload, which Debian lacks: it has the same name and properties. */
public class ZookeeperInstance {
    public String id;
    public String name;
    public Map<String, String> metadata;
}
