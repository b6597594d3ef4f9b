# Untested: this image has never been built.
#   docker build -t veilflow .
#   docker run -p 127.0.0.1:7725:7725 -v veilflow:/data veilflow serve --listen 0.0.0.0:7725 --allow-plain-http
FROM node:20-bookworm-slim AS node

FROM rust:1-bookworm AS build
# The server's build script bundles the web UI with npm.
COPY --from=node /usr/local /usr/local
WORKDIR /source
COPY . .
RUN cargo install --locked --path cli --root /built

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/* \
    && useradd --system --create-home --home-dir /data veilflow
COPY --from=build /built/bin/veilflow /usr/local/bin/
USER veilflow
WORKDIR /data
ENTRYPOINT ["veilflow"]
