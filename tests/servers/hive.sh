# shellcheck shell=bash
# Apache Hive's HiveServer2 on the binary transport, with SASL PLAIN that accepts any login.
# Its metastore (Derby) and its engine (Tez) run in the same process, and its tables are local folders.
source "$(dirname "${BASH_SOURCE[0]}")/maven.sh"

hive_install() {
    cached java8 from_conda openjdk=8.0.472 || return
    hive_java=$installed/bin/java
    # Maven alone would pick versions of ANTLR and commons-collections that are too old, and two of each logging library.
    # xmlsectool, for SAML, is not on Maven Central.
    cached hive from_maven org.apache.hive:{hive-service,hive-exec,hive-standalone-metastore-server}:4.0.1 \
        org.apache.tez:{tez-dag,tez-mapreduce}:0.10.4 org.apache.hadoop:{hadoop-client,hadoop-hdfs}:3.3.6 \
        org.apache.hive:hive-standalone-metastore-server:4.0.1:tar.gz:bin org.apache.derby:derbytools:10.14.2.0 \
        org.antlr:antlr-runtime:3.5.2 commons-collections:commons-collections:3.2.2 \
        -org.slf4j:slf4j-reload4j -org.apache.logging.log4j:log4j-1.2-api \
        -net.shibboleth.tool:xmlsectool '-org.apache.hbase:*' -org.apache.hadoop:hadoop-client-api || return
    hive_jars=$installed/lib
}

_hive_site() {
    local setting
    echo '<configuration>'
    for setting; do
        echo "<property><name>${setting%%=*}</name><value>${setting#*=}</value></property>"
    done
    echo '</configuration>'
}

# Sets $hive_url and $hive_warehouse.
hive_start() {
    local port classpath
    temporary_folder hive_home
    free_port port
    hive_warehouse=$hive_home/warehouse
    mkdir "$hive_home/conf" "$hive_home/tmp" "$hive_warehouse"
    _hive_site >"$hive_home/conf/hive-site.xml" \
        hive.server2.thrift.bind.host=127.0.0.1 "hive.server2.thrift.port=$port" hive.server2.webui.port=0 \
        hive.server2.enable.doAs=false hive.server2.logging.operation.enabled=false \
        hive.server2.tez.initialize.default.sessions=false hive.notification.event.poll.interval=0 \
        hive.scheduled.queries.executor.enabled=false hive.materializedview.rewriting=false \
        hive.stats.column.autogather=false hive.query.results.cache.enabled=false \
        "hive.metastore.warehouse.dir=$hive_warehouse" "hive.exec.scratchdir=$hive_home/scratch" \
        "hive.user.install.directory=$hive_home/user" "hadoop.tmp.dir=$hive_home/hadoop" \
        "javax.jdo.option.ConnectionURL=jdbc:derby:$hive_home/metastore" hive.metastore.try.direct.sql=false \
        hive.support.concurrency=true hive.txn.manager=org.apache.hadoop.hive.ql.lockmgr.DbTxnManager \
        hive.execution.engine=tez tez.local.mode=true tez.local.mode.without.network=true tez.ignore.lib.uris=true \
        tez.runtime.optimize.local.fetch=true tez.am.webservice.enable=false tez.runtime.io.sort.mb=32 \
        hive.tez.container.size=512 "tez.staging-dir=$hive_home/tez"
    cat >"$hive_home/conf/hive-log4j2.properties" <<'PROPERTIES'
appender.out.type=Console
appender.out.name=out
appender.out.layout.type=PatternLayout
appender.out.layout.pattern=%d %p %c{1} %m%n
rootLogger.level=WARN
rootLogger.appenderRef.out.ref=out
PROPERTIES
    # Some classes are in several jars, and Java's own wildcard has no fixed order.
    classpath=$(printf '%s\n' "$hive_jars"/*.jar | LC_ALL=C sort | paste -sd:)
    small_java 2g
    java_options+=(-Dderby.system.durability=test "-Dderby.stream.error.file=$hive_home/derby.log")
    # Only the metastore's own script makes the tables for transactions.
    tar --extract --to-stdout --wildcards '*/derby/hive-schema-4.0.0.derby.sql' --file "$hive_jars"/*-bin.tar.gz |
        "$hive_java" "${java_options[@]}" "-Dij.database=jdbc:derby:$hive_home/metastore;create=true" \
            -classpath "$classpath" org.apache.derby.tools.ij >"$hive_home/schema.log"
    launch "$hive_home" "$hive_java" "${java_options[@]}" "-Djava.io.tmpdir=$hive_home/tmp" \
        -Dlog4j.configurationFile=hive-log4j2.properties -classpath "$hive_home/conf:$classpath" \
        org.apache.hive.service.server.HiveServer2
    wait_until Hive listening "$port"
    hive_url=hive://127.0.0.1:$port
}
