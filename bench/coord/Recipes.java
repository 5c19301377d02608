import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.ArrayList;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.Callable;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.curator.RetryPolicy;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.atomic.AtomicValue;
import org.apache.curator.framework.recipes.atomic.DistributedAtomicLong;
import org.apache.curator.framework.recipes.atomic.PromotedToLock;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.framework.recipes.queue.SimpleDistributedQueue;
import org.apache.curator.retry.BoundedExponentialBackoffRetry;
import org.apache.curator.retry.RetryNTimes;
import org.apache.curator.retry.RetryOneTime;

/**
 * Executes the benchmark's jobs with Curator, with args[1] sessions on the ensemble in args[0]. Each line of
 * input is a job, and each line of output its result; job.go describes both.
 */
public class Recipes {
    static final long HOLD_NANOS = 20_000;
    static final RetryPolicy RETRY_IMMEDIATELY = new RetryNTimes(Integer.MAX_VALUE, 0);

    static final List<CuratorFramework> clients = new ArrayList<>();
    static final ExecutorService threads = Executors.newCachedThreadPool();
    static volatile long guardedCounter;

    interface Operation {
        long run() throws Exception;
    }

    public static void main(String[] args) throws Exception {
        try {
            while (clients.size() < Integer.parseInt(args[1])) {
                CuratorFramework client = CuratorFrameworkFactory.builder().connectString(args[0])
                        .ensembleTracker(false).defaultData(new byte[0]).retryPolicy(new RetryOneTime(100)).build();
                clients.add(client);
                client.start();
                client.checkExists().forPath("/");
            }
            BufferedReader in = new BufferedReader(new InputStreamReader(System.in));
            for (String line; (line = in.readLine()) != null; ) {
                String[] job = line.split(" ");
                System.out.println(run(job[0], job[1], Integer.parseInt(job[2]),
                        Long.parseLong(job[3]), Long.parseLong(job[4])));
            }
        } finally {
            threads.shutdownNow();
            clients.parallelStream().forEach(CuratorFramework::close);
        }
    }

    static String run(String recipe, String path, int contenders, long count, long window) throws Exception {
        List<Operation> operations = new ArrayList<>();
        for (CuratorFramework client : clients.subList(0, contenders)) {
            operations.add(newOperation(recipe, client, path));
        }
        Queue<Long> values = new ConcurrentLinkedQueue<>();
        AtomicLong startedCount = new AtomicLong();
        AtomicLong completedCount = new AtomicLong();
        long start = System.nanoTime();
        List<Callable<Void>> loops = new ArrayList<>();
        for (Operation operation : operations) {
            loops.add(() -> {
                for (; startedCount.getAndIncrement() < count; completedCount.incrementAndGet()) {
                    values.add(operation.run());
                    if (System.nanoTime() - start > window) {
                        break;
                    }
                }
                return null;
            });
        }
        for (Future<Void> loop : threads.invokeAll(loops)) {
            loop.get();
        }
        double rate = completedCount.get() * 1e9 / Math.min(System.nanoTime() - start, window);
        return "{\"rate\":" + rate + ",\"values\":" + values + "}";
    }

    static Operation newOperation(String recipe, CuratorFramework client, String path) {
        switch (recipe) {
            case "lock":
                return newLockOperation(new InterProcessMutex(client, path));
            case "take":
                SimpleDistributedQueue consumer = new SimpleDistributedQueue(client, path);
                return () -> Long.parseLong(new String(consumer.take()));
            case "ids":
                return newIncrementOperation(new DistributedAtomicLong(client, path, RETRY_IMMEDIATELY));
            case "ids-backoff":
                return newIncrementOperation(new DistributedAtomicLong(client, path, new BoundedExponentialBackoffRetry(20, 200, 29)));
            case "ids-promoted":
                return newIncrementOperation(new DistributedAtomicLong(client, path, new RetryNTimes(0, 0), PromotedToLock.builder()
                        .lockPath(path + "-lock").retryPolicy(RETRY_IMMEDIATELY).timeout(1, TimeUnit.MINUTES).build()));
            default:
                throw new IllegalArgumentException("unknown recipe " + recipe);
        }
    }

    static Operation newLockOperation(InterProcessMutex mutex) {
        return () -> {
            mutex.acquire();
            long counterValue = guardedCounter;
            for (long start = System.nanoTime(); System.nanoTime() - start < HOLD_NANOS; ) {
                // Gives a second holder time to read the same value.
            }
            guardedCounter = counterValue + 1;
            mutex.release();
            return counterValue;
        };
    }

    static Operation newIncrementOperation(DistributedAtomicLong counter) {
        return () -> {
            AtomicValue<Long> id;
            do {
                id = counter.increment();
            } while (!id.succeeded());
            return id.postValue();
        };
    }
}
