package shop

type Item struct {
	Name  string
	Price int
}

func (*Item) Sell() {}

type Shelf struct{ Items []*Item }

func (Shelf) Count() int { return 0 }
