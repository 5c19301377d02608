import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.Map;
import java.util.TreeMap;
import java.util.TreeSet;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.retry.RetryForever;
import org.apache.curator.x.discovery.ServiceDiscovery;
import org.apache.curator.x.discovery.ServiceDiscoveryBuilder;
import org.apache.curator.x.discovery.ServiceInstance;
import org.springframework.cloud.zookeeper.discovery.ZookeeperInstance;

/**
 * Uses Curator's ServiceDiscovery, given a connect string and a base path. It answers
 * each line "find|register plain|spring SERVICE [PORT]" with one line.
 */
public class Peer {
    public static void main(String[] args) throws Exception {
        CuratorFramework client = CuratorFrameworkFactory.builder()
                .connectString(args[0]).ensembleTracker(false).retryPolicy(new RetryForever(100)).build();
        client.start();
        var plain = discovery(client, args[1], String.class);
        var spring = discovery(client, args[1], ZookeeperInstance.class);
        var in = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = in.readLine()) != null; ) {
            String[] words = line.split(" ");
            boolean isSpring = words[1].equals("spring");
            if (words[0].equals("find")) {
                System.out.println(find(isSpring ? spring : plain, words[2]));
                continue;
            }
            if (isSpring) {
                var payload = new ZookeeperInstance();
                payload.id = payload.name = words[2];
                payload.metadata = Map.of("instance_status", "UP", "gRPC_port", words[3]);
                register(spring, words[2], 0, payload);
            } else {
                register(plain, words[2], Integer.parseInt(words[3]), "row 3");
            }
            System.out.println("registered");
        }
        client.close();
    }

    static <T> ServiceDiscovery<T> discovery(CuratorFramework client, String base, Class<T> payload) throws Exception {
        var discovery = ServiceDiscoveryBuilder.builder(payload).client(client).basePath(base).build();
        discovery.start();
        return discovery;
    }

    static <T> void register(ServiceDiscovery<T> discovery, String name, int port, T payload) throws Exception {
        discovery.registerService(
                ServiceInstance.<T>builder().name(name).address("127.0.0.1").port(port).payload(payload).build());
    }

    static String find(ServiceDiscovery<?> discovery, String name) throws Exception {
        var found = new TreeSet<String>();
        for (ServiceInstance<?> instance : discovery.queryForInstances(name)) {
            String text = instance.getName() + " " + instance.buildUriSpec() + " enabled=" + instance.isEnabled();
            if (instance.getPayload() instanceof ZookeeperInstance payload) {
                text += " " + new TreeMap<>(payload.metadata);
            }
            found.add(text);
        }
        return String.join("; ", found);
    }
}
