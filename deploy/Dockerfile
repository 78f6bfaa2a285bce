# The broker and its clients. From the repository's root:
#   docker build --file deploy/Dockerfile --tag skillkey:0.1.0 .

FROM rust:1.100-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --locked --release

FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/target/release/skillkey /usr/local/bin/
COPY LICENSE /usr/share/doc/skillkey/
USER 10001:10001
EXPOSE 8710
ENTRYPOINT ["skillkey"]
CMD ["serve", "--config", "/etc/skillkey/skillkey.toml"]
