import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.ArrayList;
import java.util.List;
import java.util.TreeSet;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.cache.CuratorCache;
import org.apache.curator.retry.RetryForever;
import org.apache.curator.x.discovery.ServiceDiscovery;
import org.apache.curator.x.discovery.ServiceDiscoveryBuilder;
import org.apache.curator.x.discovery.ServiceInstance;
import org.apache.curator.x.discovery.ServiceProvider;
import org.apache.zookeeper.Op;
import org.apache.zookeeper.OpResult;
import org.apache.zookeeper.ZooKeeper;

/** Answers each command on standard input with one line, from Curator's caches or from the Java client's reads. */
public class CuratorClient {
    public static void main(String[] args) throws Exception {
        try (CuratorFramework client = CuratorFrameworkFactory.builder().connectString(args[0])
                .retryPolicy(new RetryForever(100)).authorization("digest", "app:secret".getBytes()).build()) {
            client.start();
            ServiceDiscovery<Void> discovery = ServiceDiscoveryBuilder.builder(Void.class).client(client).basePath("/services").build();
            discovery.start();
            ServiceProvider<Void> provider = discovery.serviceProviderBuilder().serviceName("orders").build();
            provider.start();
            CuratorCache cache = CuratorCache.build(client, "/tree");
            cache.start();

            BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
            for (String line; (line = input.readLine()) != null; ) {
                String[] words = line.split(" ");
                TreeSet<String> items = new TreeSet<>();
                switch (words[0]) {
                    case "register" -> discovery.registerService(ServiceInstance.<Void>builder()
                            .name("orders").id(words[1]).address("127.0.0.1").port(1).build());
                    case "instances" -> provider.getAllInstances().forEach(instance -> items.add(instance.getId()));
                    case "cache" -> cache.stream().forEach(node -> items.add(node.getPath() + "=" + new String(node.getData())));
                    default -> items.add(read(client.getZookeeperClient().getZooKeeper()));
                }
                System.out.println(String.join(" ", items));
            }
        }
        System.exit(0);
    }

    static String read(ZooKeeper zk) throws Exception {
        List<Object> results = new ArrayList<>();
        results.add(zk.getEphemerals("/services"));
        results.add(zk.getEphemerals("/tree"));
        results.add(zk.getAllChildrenNumber("/tree"));
        zk.whoAmI().forEach(info -> results.add(info.getAuthScheme() + ":" + info.getUser()));
        List<OpResult> reads = zk.multi(List.of(Op.getData("/tree/a"), Op.getData("/missing"), Op.getChildren("/tree")));
        results.add(new String(((OpResult.GetDataResult) reads.get(0)).getData()));
        results.add(((OpResult.ErrorResult) reads.get(1)).getErr());
        results.add(((OpResult.GetChildrenResult) reads.get(2)).getChildren());
        return results.toString();
    }
}
