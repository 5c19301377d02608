import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.concurrent.TimeUnit;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.leader.LeaderLatch;
import org.apache.curator.framework.recipes.locks.InterProcessLock;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.framework.recipes.locks.InterProcessReadWriteLock;
import org.apache.curator.retry.RetryNTimes;

/** Contends for the path args[1] on the servers args[0]. Answers each line of input with one. */
public class Contender {
    public static void main(String[] args) throws Exception {
        CuratorFramework client = CuratorFrameworkFactory.newClient(args[0], new RetryNTimes(20, 200));
        client.start();
        InterProcessMutex mutex = new InterProcessMutex(client, args[1]);
        InterProcessReadWriteLock rw = new InterProcessReadWriteLock(client, args[1]);
        LeaderLatch latch = new LeaderLatch(client, args[1], "java");
        BufferedReader in = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = in.readLine()) != null; ) {
            String[] words = line.split(" ");
            InterProcessLock lock = words[1].equals("read") ? rw.readLock() : words[1].equals("write") ? rw.writeLock() : mutex;
            Object answer = "ok";
            switch (words[0]) {
                case "try" -> answer = lock.acquire(100, TimeUnit.MILLISECONDS);
                case "acquire" -> lock.acquire();
                case "release" -> lock.release();
                case "start" -> latch.start();
                case "leads" -> answer = latch.await(300, TimeUnit.MILLISECONDS);
                case "await" -> latch.await();
                case "leader" -> answer = latch.getLeader().getId();
                case "close" -> latch.close();
                default -> throw new IllegalArgumentException(line);
            }
            System.out.println(answer);
        }
    }
}
