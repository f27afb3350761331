package stock

type Item struct {
	Name  string
	Price int
}

func (*Item) Sell() {}

type Rack struct{ Items []*Item }

func (Rack) Count() int { return 0 }
