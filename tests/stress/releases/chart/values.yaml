image: shop:1
banner: true
queue: false
# The exit code of the check that follows an upgrade.
smoke: 0
