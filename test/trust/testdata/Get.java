/** Fetches a URL with the JVM's default trust. */
public class Get {
    public static void main(String[] args) throws Exception {
        java.net.URI.create(args[0]).toURL().openStream().close();
    }
}
