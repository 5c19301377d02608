import jakarta.servlet.http.HttpServlet;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;
import java.util.concurrent.CountDownLatch;
import java.util.logging.LogManager;
import org.apache.catalina.Context;
import org.apache.catalina.startup.Tomcat;
import org.apache.coyote.http2.Http2Protocol;

/**
 * Serves h2c with Tomcat's default limits, and prints its port. The argument is the base directory.
 *
 * <p>/events sends one event, and a second one after a request for /release. /sleep answers after
 * 200 ms. Any other path answers with the length of the request's body.
 */
public class TomcatServer extends HttpServlet {
    private volatile CountDownLatch released = new CountDownLatch(1);

    @Override
    protected void service(HttpServletRequest request, HttpServletResponse response) throws IOException {
        try {
            switch (request.getRequestURI()) {
                case "/events" -> sendEvents(response);
                case "/release" -> releaseEvents();
                case "/sleep" -> Thread.sleep(200);
                default -> response.getWriter().print(request.getInputStream().readAllBytes().length);
            }
        } catch (InterruptedException e) {
            Thread.currentThread().interrupt();
        }
    }

    private void sendEvents(HttpServletResponse response) throws IOException, InterruptedException {
        CountDownLatch latch = released;
        response.setContentType("text/event-stream");
        response.getWriter().print("first\n");
        response.flushBuffer();
        latch.await();
        response.getWriter().print("second\n");
    }

    private void releaseEvents() {
        CountDownLatch latch = released;
        released = new CountDownLatch(1);
        latch.countDown();
    }

    public static void main(String[] args) throws Exception {
        LogManager.getLogManager().reset();
        Tomcat tomcat = new Tomcat();
        tomcat.setBaseDir(args[0]);
        tomcat.setPort(0);
        tomcat.getConnector().setProperty("address", "127.0.0.1");
        tomcat.getConnector().addUpgradeProtocol(new Http2Protocol());
        Context context = tomcat.addContext("", null);
        Tomcat.addServlet(context, "server", new TomcatServer());
        context.addServletMappingDecoded("/", "server");
        tomcat.start();
        System.out.println(tomcat.getConnector().getLocalPort());
        System.in.readAllBytes();
        Runtime.getRuntime().halt(0);
    }
}
