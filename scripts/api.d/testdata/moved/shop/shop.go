package shop

import "carbonfs/scripts/api.d/testdata/moved/shop/internal/stock"

type (
	Item  = stock.Item
	Shelf = stock.Rack
)
