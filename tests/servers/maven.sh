# shellcheck shell=bash
# For servers that come as jars on Maven Central.
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

need_java() {
    need java openjdk-17-jre-headless
}

# Fills FOLDER/lib with the jars of each GROUP:ARTIFACT:VERSION[:TYPE:CLASSIFIER] and of what it depends on, less any
# -GROUP:ARTIFACT. Where two need different versions of a jar, the nearer or else the earlier wins.
from_maven() {
    local folder=$1 argument group artifact version type classifier exclusions="" dependencies=""
    shift
    need mvn maven && mkdir -p "$folder" || return
    for argument; do
        IFS=: read -r group artifact <<<"${argument#-}"
        [[ $argument != -* ]] || exclusions+="<exclusion><groupId>$group</groupId><artifactId>$artifact</artifactId></exclusion>"
    done
    for argument; do
        IFS=: read -r group artifact version type classifier <<<"$argument"
        [[ $argument == -* ]] || dependencies+="<dependency><groupId>$group</groupId><artifactId>$artifact</artifactId>
            <version>$version</version><type>${type:-jar}</type><classifier>$classifier</classifier>
            <exclusions>$exclusions</exclusions></dependency>"
    done
    cat >"$folder/pom.xml" <<XML
<project>
  <modelVersion>4.0.0</modelVersion><groupId>test</groupId><artifactId>server</artifactId><version>1</version>
  <dependencies>$dependencies</dependencies>
</project>
XML
    # Dependencies name repositories of their own, some long gone.
    cat >"$folder/settings.xml" <<'XML'
<settings><mirrors>
  <mirror><id>central-only</id><mirrorOf>*,!central</mirrorOf><url>file:///nowhere</url></mirror>
</mirrors></settings>
XML
    quietly mvn --batch-mode --quiet --file "$folder/pom.xml" --global-settings "$folder/settings.xml" \
        org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies -DincludeScope=runtime "-DoutputDirectory=$folder/lib"
}

# Sets $java_options for a small, short-lived server with a heap of HEAP, which may reach into each MODULE/PACKAGE.
small_java() {
    local heap=$1 package
    shift
    java_options=("-Xmx$heap" -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -XX:-UsePerfData -Djava.net.preferIPv4Stack=true
        -Duser.timezone=UTC -Dfile.encoding=UTF-8)
    for package; do
        java_options+=("--add-opens=$package=ALL-UNNAMED")
    done
}
