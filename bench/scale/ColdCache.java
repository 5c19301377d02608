import java.io.BufferedReader;
import java.io.InputStreamReader;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.retry.RetryOneTime;
import org.apache.curator.x.discovery.ServiceCache;
import org.apache.curator.x.discovery.ServiceDiscovery;
import org.apache.curator.x.discovery.ServiceDiscoveryBuilder;

/**
 * For each service named on standard input, loads a ServiceCache on a new session of the
 * ensemble in args[0], and prints the number of instances and the nanoseconds that it took.
 */
public class ColdCache {
    public static void main(String[] args) throws Exception {
        BufferedReader in = new BufferedReader(new InputStreamReader(System.in));
        for (String service; (service = in.readLine()) != null; ) {
            System.out.println(load(args[0], service));
        }
    }

    static String load(String servers, String service) throws Exception {
        try (CuratorFramework client = CuratorFrameworkFactory.builder()
                .connectString(servers).ensembleTracker(false).retryPolicy(new RetryOneTime(100)).build()) {
            client.start();
            client.checkExists().forPath("/servers");
            try (ServiceDiscovery<Void> discovery =
                    ServiceDiscoveryBuilder.builder(Void.class).client(client).basePath("/servers").build()) {
                discovery.start();
                try (ServiceCache<Void> cache = discovery.serviceCacheBuilder().name(service).build()) {
                    long start = System.nanoTime();
                    cache.start(); // returns once every instance is loaded
                    int instances = cache.getInstances().size();
                    return instances + " " + (System.nanoTime() - start);
                }
            }
        }
    }
}
