package shop

import "carbonfs/scripts/api.d/testdata/broken/shop/internal/stock"

type (
	Item  = stock.Item
	Shelf = stock.Rack
)
