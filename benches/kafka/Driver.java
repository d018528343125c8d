import java.io.BufferedReader;
import java.io.ByteArrayOutputStream;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.Callable;
import java.util.concurrent.Executors;
import java.util.regex.Pattern;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.tools.ProducerPerformance;

/**
 * Times Kafka's Java client. One process serves a whole comparison, so that the JVM is warm.
 *
 * <p>Its argument is the server's address. Each line of its input is `VERB TOPIC [NAME=VALUE]...`, and is answered
 * with one number. The names `size`, `count`, `readers` and `millis` describe the load, and the others are Kafka's
 * settings. A wrong count or a wrong byte ends the process.
 */
public final class Driver {
    private static final Duration TIMEOUT = Duration.ofSeconds(30);

    private final Admin admin;
    private final String address;
    private final TopicPartition partition;
    private final Map<String, String> settings = new HashMap<>();
    private final int size;
    private final int count;
    private final int readers;
    private final int millis;

    public static void main(String[] arguments) throws Exception {
        var input = new BufferedReader(new InputStreamReader(System.in));
        try (var admin = Admin.create(Map.of("bootstrap.servers", arguments[0]))) {
            for (var line = input.readLine(); line != null; line = input.readLine()) {
                var words = line.split(" ");
                System.out.println(new Driver(admin, arguments[0], words).run(words[0]));
            }
        }
    }

    private Driver(Admin admin, String address, String[] words) {
        this.admin = admin;
        this.address = address;
        partition = new TopicPartition(words[1], 0);
        for (var word : Arrays.copyOfRange(words, 2, words.length)) {
            var parts = word.split("=", 2);
            settings.put(parts[0], parts[1]);
        }
        size = take("size");
        count = take("count");
        readers = take("readers");
        millis = take("millis");
    }

    private int take(String name) {
        var value = settings.remove(name);
        return value == null ? 1 : Integer.parseInt(value);
    }

    private double run(String verb) throws Exception {
        return switch (verb) {
            case "create" -> create();
            case "delete" -> delete();
            case "publish" -> publish();
            case "publish-with-tool" -> publishWithTool();
            case "publish-lone" -> publishLone();
            case "consume" -> consume();
            default -> throw new IllegalArgumentException(verb);
        };
    }

    /** Returns the topic's length, which can be read only once its partition has a leader. */
    private double create() throws Exception {
        admin.createTopics(List.of(new NewTopic(partition.topic(), 1, (short) 1).configs(settings))).all().get();
        return length();
    }

    private double delete() throws Exception {
        admin.deleteTopics(List.of(partition.topic())).all().get();
        return 0;
    }

    /** Returns messages a second, from the first send to the last acknowledgement. */
    private double publish() throws Exception {
        var payload = payload();
        var number = ByteBuffer.wrap(payload);
        try (var producer = producer()) {
            var started = System.nanoTime();
            for (var index = 0; index < count; index++) {
                // The producer copies a value before `send` returns.
                number.putLong(0, index);
                producer.send(new ProducerRecord<>(partition.topic(), 0, null, payload));
            }
            producer.flush();
            var rate = count / secondsSince(started);
            checkLength(count);
            return rate;
        }
    }

    /** Returns the messages a second that Kafka's own tool reports. It draws each byte of each payload anew. */
    private double publishWithTool() throws Exception {
        var words = new ArrayList<>(List.of("--bootstrap-server", address, "--topic", partition.topic()));
        words.addAll(List.of("--num-records", "" + count, "--record-size", "" + size, "--throughput", "-1"));
        words.addAll(List.of("--reporting-interval", "600000", "--command-property"));
        settings.forEach((name, value) -> words.add(name + "=" + value));
        var output = System.out;
        var report = new ByteArrayOutputStream();
        System.setOut(new PrintStream(report));
        ProducerPerformance.main(words.toArray(String[]::new));
        System.setOut(output);
        checkLength(count);
        var rate = Pattern.compile(count + " records sent, ([0-9.]+) records/sec").matcher(report.toString());
        check(rate.find(), "the tool reported no rate");
        return Double.parseDouble(rate.group(1));
    }

    /** Returns the median microseconds to the acknowledgement of a message that is sent alone. */
    private double publishLone() throws Exception {
        var record = new ProducerRecord<byte[], byte[]>(partition.topic(), 0, null, payload());
        var samples = new ArrayList<Double>();
        try (var producer = producer()) {
            var began = System.nanoTime();
            while (samples.isEmpty() || secondsSince(began) * 1e3 < millis) {
                var started = System.nanoTime();
                producer.send(record).get();
                samples.add(secondsSince(started) * 1e6);
            }
        }
        checkLength(samples.size());
        samples.sort(null);
        return samples.get(samples.size() / 2);
    }

    /** Returns the messages a second that all the readers get together. Each reads the whole topic. */
    private double consume() throws Exception {
        var consumers = new ArrayList<KafkaConsumer<byte[], byte[]>>();
        var tasks = new ArrayList<Callable<Void>>();
        for (var reader = 0; reader < readers; reader++) {
            var consumer = consumer();
            consumers.add(consumer);
            tasks.add(() -> readAll(consumer));
        }
        var threads = Executors.newFixedThreadPool(readers);
        try {
            var started = System.nanoTime();
            for (var task : threads.invokeAll(tasks)) {
                task.get();
            }
            return (double) count * readers / secondsSince(started);
        } finally {
            threads.shutdown();
            consumers.forEach(KafkaConsumer::close);
        }
    }

    private Void readAll(KafkaConsumer<byte[], byte[]> consumer) {
        var expected = payload();
        var number = ByteBuffer.wrap(expected);
        var index = 0;
        while (index < count) {
            var records = consumer.poll(TIMEOUT);
            check(!records.isEmpty(), "some messages did not arrive");
            for (var record : records.records(partition)) {
                number.putLong(0, index++);
                check(Arrays.equals(record.value(), expected), "a message did not arrive intact and in order");
            }
        }
        check(index == count, "too many messages arrived");
        return null;
    }

    /** A producer that already has the topic's metadata. */
    private KafkaProducer<byte[], byte[]> producer() {
        var producer = new KafkaProducer<>(clientSettings(), new ByteArraySerializer(), new ByteArraySerializer());
        producer.partitionsFor(partition.topic());
        return producer;
    }

    /** A consumer that is connected and stands at the topic's start. It joins no group, and has fetched nothing. */
    private KafkaConsumer<byte[], byte[]> consumer() {
        var consumer = new KafkaConsumer<>(clientSettings(), new ByteArrayDeserializer(), new ByteArrayDeserializer());
        consumer.assign(List.of(partition));
        consumer.seekToBeginning(List.of(partition));
        consumer.position(partition);
        return consumer;
    }

    private Map<String, Object> clientSettings() {
        var all = new HashMap<String, Object>(settings);
        all.put("bootstrap.servers", address);
        return all;
    }

    /** The same noise at every call. Its first eight bytes are for a message's number. */
    private byte[] payload() {
        var payload = new byte[size];
        new Random(size).nextBytes(payload);
        return payload;
    }

    private long length() throws Exception {
        return admin.listOffsets(Map.of(partition, OffsetSpec.latest())).partitionResult(partition).get().offset();
    }

    private void checkLength(int published) throws Exception {
        check(length() == published, "the topic does not hold what was published");
    }

    private static void check(boolean holds, String complaint) {
        if (!holds) {
            throw new IllegalStateException(complaint);
        }
    }

    private static double secondsSince(long started) {
        return (System.nanoTime() - started) / 1e9;
    }
}
