# shellcheck shell=bash
# One Apache Cassandra node, in the data centre `datacenter1`, that asks for no password.
source "$(dirname "${BASH_SOURCE[0]}")/maven.sh"

cassandra_install() {
    need_java && cached cassandra from_maven org.apache.cassandra:cassandra-all:5.0.9 || return
    cassandra_jars=$installed/lib
}

# Sets $cassandra_url.
cassandra_start() {
    local port gossip_port
    temporary_folder cassandra_home
    free_port port
    free_port gossip_port
    cat >"$cassandra_home/cassandra.yaml" <<YAML
cluster_name: test
num_tokens: 4
partitioner: org.apache.cassandra.dht.Murmur3Partitioner
endpoint_snitch: SimpleSnitch
seed_provider:
  - class_name: org.apache.cassandra.locator.SimpleSeedProvider
    parameters:
      - seeds: 127.0.0.1:$gossip_port
listen_address: 127.0.0.1
storage_port: $gossip_port
rpc_address: 127.0.0.1
native_transport_port: $port
commitlog_sync: periodic
commitlog_sync_period: 10000ms
auto_snapshot: false
materialized_views_enabled: true
# Tests share two cores with the server.
read_request_timeout: 30s
range_request_timeout: 30s
write_request_timeout: 30s
request_timeout: 60s
YAML
    cat >"$cassandra_home/logback.xml" <<'XML'
<configuration>
  <appender name="out" class="ch.qos.logback.core.ConsoleAppender"><encoder><pattern>%d %p %m%n</pattern></encoder></appender>
  <root level="INFO"><appender-ref ref="out"/></root>
</configuration>
XML
    small_java 1g java.base/{java.{io,lang,lang.reflect,math,net,nio,util,util.concurrent,util.concurrent.atomic},sun.nio.ch} \
        java.base/jdk.internal.{loader,math,misc,module,ref,reflect,util.jar} java.sql/java.sql \
        java.rmi/sun.rmi.{registry,server} java.management.rmi/com.sun.jmx.remote.internal.rmi jdk.management/com.sun.management.internal
    local jamm=("$cassandra_jars"/jamm-*.jar)
    launch "$cassandra_home" java "${java_options[@]}" "-javaagent:${jamm[0]}" -classpath "$cassandra_jars/*" \
        "-Djava.io.tmpdir=$cassandra_home" "-Dcassandra.storagedir=$cassandra_home" \
        "-Dcassandra.config=file://$cassandra_home/cassandra.yaml" -Dlogback.configurationFile=logback.xml \
        -Dcassandra-foreground=yes -Dcassandra.skip_wait_for_gossip_to_settle=0 -Dcassandra.ring_delay_ms=0 \
        -Dcassandra.unsafesystem=true -Dcassandra.test.flush_local_schema_changes=false \
        org.apache.cassandra.service.CassandraDaemon
    wait_until Cassandra listening "$port"
    cassandra_url=cassandra://127.0.0.1:$port
}
