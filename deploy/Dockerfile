# From the repository's root: docker build --file deploy/Dockerfile --tag anabranch:0.1.0 .
# With `--target python`, the image also has Python, for functions in it.

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    cargo build --release --locked --package anabranch --bin anabranch \
    && install --strip target/release/anabranch /anabranch

FROM debian:bookworm-slim AS server
# curl is for the health check.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 anabranch \
    && useradd --uid 10001 --gid 10001 --home-dir /var/lib/anabranch --shell /usr/sbin/nologin anabranch \
    && install --directory --owner 10001 --group 10001 --mode 0700 /var/lib/anabranch
COPY --from=build /anabranch /usr/local/bin/anabranch
COPY deploy/anabranch.toml /etc/anabranch/anabranch.toml
COPY LICENSE /usr/share/doc/anabranch/LICENSE

# Kubernetes can tell that a user is not root only from its number.
USER 10001:10001
VOLUME /var/lib/anabranch
# Spill files go to the volume, because /tmp may be read-only or count as memory.
ENV TMPDIR=/var/lib/anabranch
EXPOSE 8815 9090
HEALTHCHECK --interval=10s --timeout=3s --start-period=5m \
    CMD ["curl", "--fail", "--silent", "--noproxy", "*", "http://127.0.0.1:9090/readyz"]
ENTRYPOINT ["anabranch"]
CMD ["serve", "--config", "/etc/anabranch/anabranch.toml"]

FROM server AS python
USER 0
RUN --mount=type=bind,source=.,target=/source \
    apt-get update \
    && apt-get install --yes --no-install-recommends python3-venv \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/python \
    && /opt/python/bin/pip install --no-cache-dir /source/python
ENV PATH=/opt/python/bin:/usr/local/bin:/usr/bin:/bin
USER 10001:10001

# The last stage is the default.
FROM server
