namespace: shop
resources: [repo-server.yaml]
