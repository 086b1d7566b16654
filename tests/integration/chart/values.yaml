image: shop:1
banner: true
