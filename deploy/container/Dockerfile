# From the root of the checkout: docker build -f deploy/container/Dockerfile -t freshet:0.1.0 .

FROM rust:1.100-slim-bookworm AS build
WORKDIR /build
COPY . .
RUN cargo build --release --locked

FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /build/target/release/freshet /usr/local/bin/
# A new volume takes its owner from the folder that it covers.
RUN groupadd --gid 65532 freshet \
    && useradd --uid 65532 --gid 65532 --no-log-init --home-dir /freshet freshet \
    && install -d -o 65532 -g 65532 /freshet /freshet/jobs /freshet/state \
    && freshet --version
USER 65532:65532
WORKDIR /freshet
EXPOSE 8484
HEALTHCHECK --interval=30s --timeout=10s --start-period=30s CMD ["freshet", "health"]
ENTRYPOINT ["freshet"]
CMD ["daemon"]
