import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.net.InetAddress;
import java.net.Socket;
import javax.net.ssl.SSLServerSocket;
import javax.net.ssl.SSLServerSocketFactory;

/** Answers 200 on a loopback port to each client that the JVM's default trust manager accepts. */
public class Server {
    public static void main(String[] args) throws IOException {
        SSLServerSocket listener = (SSLServerSocket) SSLServerSocketFactory.getDefault()
                .createServerSocket(Integer.parseInt(args[0]), 50, InetAddress.getByName("127.0.0.1"));
        listener.setNeedClientAuth(true);
        while (true) {
            try (Socket client = listener.accept()) {
                BufferedReader request = new BufferedReader(new InputStreamReader(client.getInputStream()));
                String line = request.readLine();
                while (line != null && !line.isEmpty()) {
                    line = request.readLine();
                }
                client.getOutputStream().write("HTTP/1.0 200 OK\r\n\r\n".getBytes());
            } catch (IOException refusal) {
                System.out.println(refusal.getMessage());
            }
        }
    }
}
